"""The watchers that every trace runs."""

from tensorlab.diagnose.watchers.discarded import DiscardedResult
from tensorlab.diagnose.watchers.evaluation import (
    BatchNormInEvaluation,
    DropoutInEvaluation,
    DropoutInPrediction,
)
from tensorlab.diagnose.watchers.expanded import WriteThroughExpand
from tensorlab.diagnose.watchers.half_range import HalfRange
from tensorlab.diagnose.watchers.kept_graph import KeptGraph
from tensorlab.diagnose.watchers.left_in_eval import TrainingInEvaluation
from tensorlab.diagnose.watchers.loss_arguments import LossArguments, OneScore
from tensorlab.diagnose.watchers.lost_axis import MissingKeepdim
from tensorlab.diagnose.watchers.lost_leaf import LostLeaf
from tensorlab.diagnose.watchers.lost_write import LostWrite
from tensorlab.diagnose.watchers.nan_gradient import NanGradient
from tensorlab.diagnose.watchers.nan_result import NanResult
from tensorlab.diagnose.watchers.no_gradient import NoGradient
from tensorlab.diagnose.watchers.numpy_memory import NumpyMemory
from tensorlab.diagnose.watchers.outer_broadcast import OuterBroadcast
from tensorlab.diagnose.watchers.overwritten import SavedOverwritten
from tensorlab.diagnose.watchers.probabilities import ProbabilitiesForLogits, SoftmaxDimension
from tensorlab.diagnose.watchers.scrambled import ReshapeForPermute
from tensorlab.diagnose.watchers.sequences import BatchAsSequence
from tensorlab.diagnose.watchers.snapshot import SharedSnapshot
from tensorlab.diagnose.watchers.stale_gradient import StaleGradient
from tensorlab.diagnose.watchers.unmoved import NeverUpdated, NotInOptimizer, RoundedAway
from tensorlab.diagnose.watchers.unused import UnusedLayer
from tensorlab.diagnose.watchers.watcher import Watcher
from tensorlab.diagnose.watchers.wraparound import Wraparound

FAMILIES: tuple[type[Watcher], ...] = (
    OuterBroadcast,
    ReshapeForPermute,
    StaleGradient,
    DiscardedResult,
    LostWrite,
    HalfRange,
    Wraparound,
    NanGradient,
    NanResult,
    WriteThroughExpand,
    NumpyMemory,
    KeptGraph,
    LostLeaf,
    MissingKeepdim,
    NoGradient,
    UnusedLayer,
    NotInOptimizer,
    NeverUpdated,
    RoundedAway,
    SharedSnapshot,
    ProbabilitiesForLogits,
    SoftmaxDimension,
    OneScore,
    LossArguments,
    DropoutInEvaluation,
    DropoutInPrediction,
    BatchNormInEvaluation,
    TrainingInEvaluation,
    BatchAsSequence,
    SavedOverwritten,
)
