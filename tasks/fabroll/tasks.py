"""`from fabroll.tasks import *` in a fabfile adds fabroll's tasks beside that file's own."""

from fabroll.cli.reporting import history as history
from fabroll.cli.reporting import report as report
from fabroll.cli.rolling import abort as abort
from fabroll.cli.rolling import put_back as put_back
from fabroll.cli.rolling import reboot as reboot
from fabroll.cli.rolling import restart_services as restart_services
from fabroll.cli.rolling import rolling_restart as rolling_restart
from fabroll.cli.rolling import take_out as take_out
from fabroll.cli.rolling import unlock as unlock
from fabroll.cli.rolling import validate as validate
from fabroll.cli.standalone import detect_active as detect_active
from fabroll.cli.standalone import facts as facts
from fabroll.cli.standalone import pcs_move as pcs_move
from fabroll.cli.standalone import pcs_simulate as pcs_simulate
from fabroll.cli.standalone import probe_local_host as probe_local_host
from fabroll.cli.standalone import show_inventory as show_inventory
from fabroll.cli.standalone import validate_pcs as validate_pcs
from fabroll.cli.standalone import wait_for_api as wait_for_api
from fabroll.cli.status import status as status
