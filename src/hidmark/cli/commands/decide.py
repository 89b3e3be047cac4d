"""hidmark decide"""

from typing import Annotated, Any

import typer

from hidmark.cli.console import format_table, print_json, print_text
from hidmark.cli.options import Json, Seed, check_output
from hidmark.errors import HMMError

_MOST_SHOWN = 12


def register(app: typer.Typer) -> None:
    app.command()(decide)


def decide(
    file: Annotated[
        str, typer.Argument(metavar="FILE.POMDP", help="The problem, gzipped or not; - for standard input.")
    ],
    beliefs: Annotated[int, typer.Option(min=1, metavar="N", help="Plan at up to this many beliefs.")] = 1000,
    discount: Annotated[float | None, typer.Option(min=0, max=1, help="Use this in place of the file's.")] = None,
    simulate: Annotated[int | None, typer.Option(min=2, metavar="EPISODES", help="Try the policy out.")] = None,
    seed: Seed = 0,
    output: Annotated[str | None, typer.Option("--output", "-o", metavar="POLICY", help="Save the policy.")] = None,
    json: Json = False,
) -> None:
    """Find a policy for a decision problem whose state is hidden; or seen, if the file has no observations."""
    from hidmark.decision import MDP, read_pomdp

    check_output(output, file)
    if output == "-" and json:
        raise HMMError("The policy and the summary cannot both go to standard output. Give -o a file.")
    problem = read_pomdp(file)
    problem = problem if discount is None else problem.replace(discount=discount)
    if isinstance(problem, MDP):
        if simulate:
            raise HMMError("--simulate needs observations. Without them the state is seen, and the values are exact.")
        return _decide_in_view(problem.solve(), output, json)
    policy = problem.solve(max_beliefs=beliefs, seed=seed)
    summary = {
        "value": policy.value,
        "bound": policy.bound,
        "action": policy.action(problem.start),
        "values": "cost" if problem.costs else "reward",
        "discount": problem.discount,
        "states": problem.states,
        "policy": [{"action": problem.actions[k], "vector": row} for k, row in zip(policy.choices, policy.vectors)],
    }
    if simulate:
        returns = problem.simulate(policy, simulate, seed=seed)
        summary["simulated"] = {"mean": returns.mean(), "standard_error": returns.std(ddof=1) / simulate**0.5}
    if output is not None:
        policy.save(output)
    if json:
        print_json(summary)
    elif output != "-":
        print_text(_describe(summary))


def _decide_in_view(solution: Any, output: str | None, json: bool) -> None:
    header, rows = ["state", "action", "value"], list(zip(solution.states, solution.labels, solution.values.tolist()))
    if output is not None:
        solution.save(output)
    if json:
        print_json({"values": "reward", "states": solution.states, "policy": [dict(zip(header, row)) for row in rows]})
    elif output != "-":
        print_text(format_table([header, *([str(state), str(action), value] for state, action, value in rows)]))


def _describe(summary: dict[str, Any]) -> str:
    what, plans = "Cost" if summary["values"] == "cost" else "Value", summary["policy"]
    lines = [f"{what} at the start belief: {summary['value']:.7g} (no policy can beat {summary['bound']:.7g})"]
    if "simulated" in summary:
        lines.append("Simulated: {mean:.5g}, with standard error {standard_error:.2g}".format(**summary["simulated"]))
    lines.append(f"First action: {summary['action']}")
    if max(len(plans), len(summary["states"])) > _MOST_SHOWN:
        return "\n".join([*lines, f"The policy has {len(plans)} vectors. --json lists them, and -o saves them."])
    rows = [["action", *summary["states"]], *([plan["action"], *plan["vector"].tolist()] for plan in plans)]
    return "\n".join(
        [*lines, "", "Take the action of the row that is best on average under the belief:", format_table(rows)]
    )
