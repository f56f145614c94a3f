"""An alerting service that gives an id for each silence, and a cluster type that uses it."""

from fabroll.extension import Change, ClusterType, Output, Setting, values
from tests.unit.library.public_world import HOSTS

ALERTS = "alerts.invalid"  # It is no target of any run.
TOKEN = "s3cr3t-t0ken"
TOKEN_SETTING = Setting("alerts_token", values.text, "For its API.", default=None, scope="run", secret=True)


class Alerts:
    """`silence add WHAT` prints the id, which is the same while that silence stands. `silence end ID`."""

    def __init__(self, world):
        self.silences, self.log = {}, []
        self.after_adding = lambda what: None
        world.add_hosts([ALERTS])
        world.programs["silence"] = self._answer

    def _answer(self, sent):
        _, verb, argument = sent.command
        if sent.stdin != TOKEN:
            return Output(1, "", f"{sent.stdin} is not a valid token\n")
        self.log.append((verb, argument))
        if verb == "end":
            self.silences = {what: it for what, it in self.silences.items() if it != argument}
            return None
        its_id = self.silences.setdefault(argument, f"s-{len(self.log)}")
        self.after_adding(argument)
        return Output(0, f"id={its_id} for {sent.stdin}\n")


class Silencing(ClusterType):
    name, members = "silences", HOSTS
    own_settings = (TOKEN_SETTING,)
    via = (ALERTS,)

    def __init__(self, survey):
        self.survey = survey

    @classmethod
    def discover(cls, survey, found):
        return [cls(survey)]

    def secret(self, name):
        return {"token": self.survey.settings[TOKEN_SETTING]}.get(name)

    def silence(self, what):
        return Change(
            f"{what} is silenced",
            self.via,
            ("silence", "add", what),
            undo=("silence", "end", "{id}"),
            secret="token",
            id_pattern=r"id=(\S+)",
        )


class SilencingEachHost(Silencing):
    def drain(self, turn):
        turn.note(turn.apply(self.silence(turn.host)).stdout)


class SilencingTheRun(Silencing):
    def begin_run(self, turn):
        turn.apply(self.silence("all"))
