"""What can be wrong with OpenShift's masters alone."""

from fabroll.extension import Code, Rule


class OpenShiftCode(Code):
    BAD_FACT_FILE = Rule("Mend or remove /etc/ansible/facts.d/openshift.fact.", "warning")
    MASTER_UNSTEADY = Rule(
        "See its units' logs; a bad configuration makes them crash and start again.", passing=True
    )
