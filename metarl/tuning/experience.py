"""What earlier studies say about a new one.

Each is a row of a table whose columns are settings. A new study starts with the best settings of
the nearest rows (Feurer et al. 2015). It then predicts its own row from its trials so far, by a
factorisation of the table, and tries the column of most expected improvement (Fusi et al. 2018).
"""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import norm, rankdata

from metarl.core.problem import Problem
from metarl.core.spaces import Array

from .space import Settings

SHIPPED = Path(__file__).with_name("experience.json")
RANK = 3


@dataclass(frozen=True)
class Record:
    """One earlier study."""

    agent: str
    tasks: str
    meta_features: dict[str, float]
    settings: list[Settings]  # each in its portable form
    scores: list[float | None]  # None for a trial that failed


def shipped() -> list[Record]:
    return [Record(**record) for record in json.loads(SHIPPED.read_bytes())]


def meta_features(problem: Problem) -> dict[str, float]:
    return {
        "log_horizon": math.log(problem.horizon),
        "log_episodes": math.log(problem.trial_episodes),
        "log_observation_size": math.log1p(problem.observation_size + problem.pixel_count),
        "log_action_size": math.log(problem.action_size),
        "continuous_share": problem.continuous_size / problem.action_size,
        "sparse_rewards": float(problem.sparse_rewards),
    }


def standard_scores(scores: Iterable[float | None]) -> Array:
    """Ranks as normal quantiles, so that studies compare whatever their rewards' scales."""
    ranks = rankdata([-math.inf if score is None else score for score in scores])
    return np.asarray(norm.ppf((ranks - 0.5) / len(ranks)))


class Experience:
    def __init__(self, records: Sequence[Record], features: Mapping[str, float]) -> None:
        self.columns: list[Settings] = []
        for record in records:
            self.columns += [
                x
                for i, x in enumerate(record.settings)
                if x not in self.columns + record.settings[:i]
            ]
        self.table = np.full((len(records), len(self.columns)), np.nan)  # [study, settings]
        for row, record in zip(self.table, records, strict=True):
            row[list(map(self.columns.index, record.settings))] = standard_scores(record.scores)
        known = np.array([[r.meta_features[name] for name in features] for r in records])
        spread = np.ptp(known, axis=0)
        scaled = (known - list(features.values())) / np.where(spread > 0, spread, 1)
        self.distances = np.abs(scaled).sum(1)

    def nearest_best(self) -> list[int]:
        """The best column of each study, from the nearest study on."""
        best = (int(np.nanargmax(self.table[row])) for row in self.distances.argsort(kind="stable"))
        return list(dict.fromkeys(best))

    def most_promising(self, tried: Mapping[int, float | None], taken: Iterable[int]) -> int | None:
        """The column not `taken` that is expected to improve most on the scores `tried` so far."""
        mean, spread = self.predicted(tried)
        gap = (mean - max((mean[column] for column in tried), default=0)) / spread
        improvement = spread * (gap * norm.cdf(gap) + norm.pdf(gap))
        free = sorted(set(range(len(self.columns))) - {*taken, *tried})
        return max(free, key=improvement.__getitem__, default=None)

    def predicted(self, tried: Mapping[int, float | None]) -> tuple[Array, Array]:
        """Each column's mean and spread, where a row is μ + W z + noise and z is normal."""
        centre, factors, noise = factorised(self.table)
        # A shift of the whole row is unknown too, since only the tried columns are ranked.
        shared, seen = factors.T @ factors + 1, list(tried)
        covariance = shared + np.diag(noise)
        gain = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen]).T
        mean = centre + gain @ (standard_scores(tried.values()) - centre[seen])
        variance = covariance.diagonal() - (gain * covariance[:, seen]).sum(1)
        return mean, np.sqrt(variance.clip(1e-9))


def factorised(table: Array) -> tuple[Array, Array, Array]:
    """μ, the [factor, column] W, and each column's noise. NaNs are filled in from the rest."""
    known, rows = ~np.isnan(table), len(table)
    counts = known.sum(0)
    centre = np.nansum(table, axis=0) / (counts + 1)  # drawn to 0 where few studies tried it
    filled: Any = np.where(known, table - centre, 0)
    for _ in range(20):
        left, sizes, right = np.linalg.svd(filled, full_matrices=False)
        factors = sizes[:RANK, None] * right[:RANK]
        fitted = left[:, :RANK] @ factors
        filled = np.where(known, filled, fitted)
    noise = (np.square(filled - fitted).sum(0) + 1) / (counts + 1)
    return centre, factors / math.sqrt(rows), noise
