"""Which settings to try next, and which trials to stop. Optuna decides both from the record."""

from collections.abc import Sequence

import optuna
from optuna.trial import FrozenTrial, TrialState

from metarl.core import seeding

from .experience import Experience, Record
from .space import Settings, Space
from .study import Study, Trial

NEAREST_TRIALS = 2
PREDICTED_TRIALS = 5  # after these, Optuna goes beyond what earlier studies tried
RANDOM_TRIALS = 6
VALIDATIONS = 4
STATES = {"finished": TrialState.COMPLETE, "stopped": TrialState.PRUNED}


class Search:
    def __init__(self, study: Study, space: Space, records: Sequence[Record], seed: int) -> None:
        self.study, self.space, self.seed = study, space, seed
        records = [record for record in records if record.agent == study.agent and record.scores]
        self.experience = Experience(records, study.meta_features) if records else None

    def next_settings(self) -> tuple[Settings, str] | None:
        """And what chose them. None once a small space has been tried in full."""
        tried = [trial.settings for trial in self.study.searched]
        if not tried:
            return self.space.defaults, "defaults"
        warm = len(tried) <= NEAREST_TRIALS + PREDICTED_TRIALS
        if warm and (suggestion := self._from_experience(tried)):
            return suggestion
        optimiser = self.optimiser()
        for _ in range(100):
            settings = self.space.settings(optimiser.ask(self.space.distributions).params)
            if settings not in tried:
                return settings, "Optuna"
            optimiser.sampler = optuna.samplers.RandomSampler(self._seed(len(optimiser.trials)))
        return None

    def _from_experience(self, tried: list[Settings]) -> tuple[Settings, str] | None:
        if not self.experience:
            return None
        columns = list(map(self.space.applied, self.experience.columns))
        taken = [index for index, settings in enumerate(columns) if settings in tried]
        nearest = [index for index in self.experience.nearest_best() if index not in taken]
        if nearest and len(tried) <= NEAREST_TRIALS:
            return columns[nearest[0]], "nearest study"
        ended = [t for t in self.study.searched if t.state != "running" and t.settings in columns]
        scores = {columns.index(trial.settings): trial.score for trial in ended}
        best = self.experience.most_promising(scores, taken)
        return None if best is None else (columns[best], "prediction")

    def should_stop(self, trial: Trial) -> bool:
        """From halfway on, one that is behind the median of those that finished."""
        if trial.number == 0 or trial.repeats is not None or len(trial.curve) > VALIDATIONS:
            return False
        if trial.curve[-1] is None:
            return len(trial.curve) > VALIDATIONS / 2
        optimiser = self.optimiser()
        running = optimiser.ask()
        running.report(trial.curve[-1], len(trial.curve) - 1)
        return running.should_prune()

    def optimiser(self) -> optuna.Study:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=RANDOM_TRIALS, seed=self._seed(len(self.study.trials))
        )
        pruner = optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=VALIDATIONS // 2)
        optimiser = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
        ended = (t for t in self.study.searched if t.state in STATES and t.score is not None)
        optimiser.add_trials(map(self._frozen, ended))
        return optimiser

    def _frozen(self, trial: Trial) -> FrozenTrial:
        inside = self.space.holds(trial.settings)  # the defaults need not be
        return optuna.trial.create_trial(
            state=STATES[trial.state],
            value=trial.score,
            params=self.space.parameters(trial.settings) if inside else {},
            distributions=self.space.distributions if inside else {},
            intermediate_values={i: x for i, x in enumerate(trial.curve) if x is not None},
        )

    def _seed(self, count: int) -> int:
        return seeding.draw_seed(seeding.stream(self.seed, "search", count)) % 2**32
