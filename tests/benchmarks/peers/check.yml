# What `validate` asks of plain hosts, in Ansible at its quickest: one pipelined task, and no fact gathering.
- hosts: all
  tasks:
    - shell: >-
        id -u; cat /proc/sys/kernel/random/boot_id /etc/machine-id; hostname -f; ip -o addr;
        systemctl is-system-running; test ! -e /var/lib/fabroll.lock
      changed_when: false
