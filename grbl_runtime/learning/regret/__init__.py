"""Online learning against declared, lawful changes of action, and its use on reviews of held calls."""

from grbl_runtime.learning.regret.approvals import Costs, review_approvals
from grbl_runtime.learning.regret.learner import Account, Learner
from grbl_runtime.learning.regret.programs import Law, Program
from grbl_runtime.records.learning import Question

__all__ = ["Account", "Costs", "Law", "Learner", "Program", "Question", "review_approvals"]
