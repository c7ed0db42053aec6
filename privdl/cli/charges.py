"""What a dry run prints."""

from privdl.cli.output import say, show_json, show_table
from privdl.planning import Widths, preview
from privdl.queries.plan import PlanRequest
from privdl.queries.sharing import guarantee_of


def show_charges(
    request: PlanRequest, shared: bool, json: bool, widths: Widths | None = None
) -> None:
    previews = preview(request)
    sharing = guarantee_of(request) if shared else None
    if json:
        more = {"forecast": widths.to_dict()} if widths else {}
        more |= {"shared": sharing.model_dump()} if sharing else {}
        return show_json(previews.to_dict() | more)
    show_table(*previews.table())
    if previews.note:
        say(previews.note)
    if sharing:
        epsilon = float(max(each.budget.epsilon for each in request.requests))
        whose = "the study has" if request.requests[0].within else "this has"
        say(f"With shared noise, {whose} {sharing.text(epsilon)}.")
    if widths:
        say(repr(widths))
    say("This was a dry run. Nothing was spent.")
