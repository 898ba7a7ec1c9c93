"""What a termination means, from how often the expert and the solver reach one."""

from collections.abc import Sequence


def classify_terminations(
    terminated_fraction: float, expert_mass: float, policy_masses: Sequence[float], survival_ratio: float
) -> str:
    """ "goal" if the expert's terminations are what it seeks, "failure" if all are to be avoided, else "none".

    :param terminated_fraction: of the demonstrations
    :param expert_mass: the fraction of its time that the expert spends in the absorbing state
    :param policy_masses: the same, for the solver at each stage of its training
    """
    if not expert_mass and not any(policy_masses):
        return "none"
    return "goal" if survival_ratio * terminated_fraction * expert_mass > max(policy_masses) else "failure"
