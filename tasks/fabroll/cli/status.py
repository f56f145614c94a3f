"""The task that says what is going on, from any machine."""

from fabroll.cli.signature import LOOKING, READINESS
from fabroll.cli.task import task
from fabroll.output.status import show_status
from fabroll.roll.request import Request
from fabroll.roll.status import Status, take_status

_HEALTH = tuple(name for name in READINESS if name != "stable_for")


@task(
    show_status,
    (*LOOKING, "load_balancer", "units", *_HEALTH, "allow"),
    json_on_error={"runs": [], "out_of_service": []},
)
def status(request: Request) -> Status:
    """Show any unfinished run on these hosts, and every host that is out of service.

    It changes nothing, works from any machine, and ends with the command to type next.

    Examples:
      # See where a colleague's run has got to.
      fabroll -H m1,m2,m3 status

      # See also which hosts HAProxy has out of service.
      fabroll -H w1,w2,w3 status --load-balancer lb
    """
    return take_status(request)
