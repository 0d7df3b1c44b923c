"""The kind of experiment that serves each kind of task."""

from metarl.few_shot.contracts import PARADIGM as FEW_SHOT
from metarl.few_shot.experiment import FewShotExperiment
from metarl.rl.experiment import RlExperiment
from metarl.training.experiment import Experiment


def experiment_class(paradigm: str) -> type[Experiment]:
    return FewShotExperiment if paradigm == FEW_SHOT else RlExperiment
