"""The roll: preflight, plan, the loop over hosts, lock and journal."""
