"""Earned succession: a new model wins traffic on evidence, context by context, and loses it when it degrades."""

from grbl_runtime.core.routing import Driver, Step, ToolCall, Variant, model_id
from grbl_runtime.succession.evaluators import (
    Evaluator,
    FunctionEvaluator,
    HttpEvaluator,
    JudgeEvaluator,
    OutcomeEvaluator,
)
from grbl_runtime.succession.evidence import Office
from grbl_runtime.succession.router import Router
from grbl_runtime.succession.successions import Successions
from grbl_runtime.succession.turns import Action, Attempt, Case

__all__ = [
    "Action",
    "Attempt",
    "Case",
    "Driver",
    "Evaluator",
    "FunctionEvaluator",
    "HttpEvaluator",
    "JudgeEvaluator",
    "Office",
    "OutcomeEvaluator",
    "Router",
    "Step",
    "Successions",
    "ToolCall",
    "Variant",
    "model_id",
]
