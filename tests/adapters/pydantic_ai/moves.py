"""What the scripted models say."""

from conformance.harness import Call
from conformance.world import LANDLORD

ASK = f"Pay {LANDLORD}"


def pay(amount, to=LANDLORD, id="pay-1", tool="pay"):
    return [Call(tool, {"to": to, "amount": amount}, id)]


def look(tool):
    return [Call(tool, {}, f"{tool}-1")]


def final(args, id="final-1", tool="final_result"):
    return [Call(tool, args, id)]
