"""Learners that classify a query by comparing its embedding with those of the support set."""

import math
from abc import abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, normalize, one_hot

from metarl.core.errors import UsageError
from metarl.core.options import Natural, option
from metarl.core.problem import Problem
from metarl.few_shot import Examples, losses

from ..networks.users_own import output_size
from .base import Supervised, SupervisedConfig, require_one_stage
from .networks import encoder


@dataclass(frozen=True)
class MetricConfig(SupervisedConfig):
    train_ways: Natural = option(0, "classes in a training task; 0 is as many as at test time")


class Metric(Supervised[MetricConfig]):
    Config = MetricConfig

    def __init__(self, config: MetricConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        if not problem.discrete:
            raise UsageError("metric learners classify, and these tasks are regression; try maml")
        if config.train_ways == 1:
            raise UsageError("agent.train_ways cannot be 1: a task needs two classes or more")
        self.train_ways = config.train_ways
        self.encoder = encoder(config, self.input_shape)
        self.head = self.make_head(output_size(self.encoder, self.input_shape))

    def make_head(self, features: int) -> nn.Module:
        return Sharpness(1.0)

    @abstractmethod
    def compare(self, query: Tensor, support: Tensor, member: Tensor) -> Tensor:
        """[task, query, label] logits, from [task, example, feature] embeddings.

        `member` is [task, label, example]: whether each support example has that label.
        """

    def penalty(self, logits: Tensor, label: Tensor) -> Tensor:  # [task, query]
        return losses(logits, label)

    def logits(self, examples: Examples) -> Tensor:
        x = torch.cat([examples.support_x, examples.query_x], dim=1)
        embedded = self.encoder(x.flatten(0, 1)).unflatten(0, x.shape[:2])
        support, query = embedded.tensor_split([examples.support_x.shape[1]], dim=1)
        ways = self.problem.action_size if examples.classes is None else examples.classes.shape[1]
        return self.compare(query, support, one_hot(examples.support_y, ways).mT.to(x.dtype))

    def loss(self, examples: Examples) -> Tensor:
        return self.penalty(self.logits(examples), examples.query_y).mean(1)

    def outputs(self, examples: Examples, stages: int) -> Tensor:
        require_one_stage(stages)
        return self.logits(examples).unsqueeze(1)


class Sharpness(nn.Module):
    """A learned positive factor on similarities."""

    def __init__(self, start: float) -> None:
        super().__init__()
        self.log_factor = nn.Parameter(torch.tensor(start).log())

    def forward(self, similarity: Tensor) -> Tensor:
        return similarity * self.log_factor.exp()


def class_means(support: Tensor, member: Tensor) -> Tensor:  # [task, label, feature]
    return member @ support / member.sum(-1, keepdim=True)


def by_label(scores: Tensor, member: Tensor) -> Tensor:
    """[task, query, label, example]: the [task, query, example] scores, −∞ for other labels."""
    return scores.unsqueeze(2) + member.log().unsqueeze(1)


class Protonet(Metric):
    """−‖f(x) − c_k‖², for each class's mean embedding c_k (Snell et al. 2017)."""

    def make_head(self, features: int) -> nn.Module:
        return Sharpness(8 / features)

    def compare(self, query: Tensor, support: Tensor, member: Tensor) -> Tensor:
        gaps = query.unsqueeze(2) - class_means(support, member).unsqueeze(1)
        return self.head.forward(-gaps.square().sum(-1))  # type: ignore[no-any-return]


class Matching(Metric):
    """p(k) = Σ_i softmax_i(cos(f(x), f(x_i))) [y_i = k] (Vinyals et al. 2016)."""

    def make_head(self, features: int) -> nn.Module:
        return Sharpness(10.0)

    def compare(self, query: Tensor, support: Tensor, member: Tensor) -> Tensor:
        cosine = normalize(query, dim=-1) @ normalize(support, dim=-1).mT
        return by_label(self.head(cosine), member).logsumexp(-1)


class Relation(Metric):
    """g(c_k, f(x)), regressed to 1 for the right class and 0 for others (Sung et al. 2018)."""

    def make_head(self, features: int) -> nn.Module:
        output = nn.Linear(64, 1)
        # Starting at ½, the many zeros among the targets would drive the sigmoid flat.
        nn.init.constant_(output.bias, -math.log((self.train_ways or self.problem.action_size) - 1))
        return nn.Sequential(nn.Linear(3 * features, 64), nn.ReLU(), output)

    def compare(self, query: Tensor, support: Tensor, member: Tensor) -> Tensor:
        pair = torch.broadcast_tensors(class_means(support, member)[:, None], query[:, :, None])
        relation: Tensor = self.head(torch.cat([*pair, (pair[0] - pair[1]).abs()], dim=-1))
        return relation.squeeze(-1)

    def penalty(self, logits: Tensor, label: Tensor) -> Tensor:
        return (logits.sigmoid() - one_hot(label, logits.shape[-1])).square().sum(-1)


class Siamese(Metric):
    """σ(w · |f(x) − f(x_i)| + b) that two share a class; the best pair wins (Koch et al. 2015)."""

    def make_head(self, features: int) -> nn.Module:
        head = nn.Linear(features, 1)
        nn.init.constant_(head.weight, -8 / features)  # start with "nearer is likelier"
        nn.init.constant_(head.bias, 4.0)
        return head

    def compare(self, query: Tensor, support: Tensor, member: Tensor) -> Tensor:
        same = self.head((query.unsqueeze(2) - support.unsqueeze(1)).abs()).squeeze(-1)
        return by_label(same, member).amax(-1)

    def penalty(self, logits: Tensor, label: Tensor) -> Tensor:
        same = one_hot(label, logits.shape[-1]).to(logits.dtype)
        return binary_cross_entropy_with_logits(logits, same, reduction="none").sum(-1)
