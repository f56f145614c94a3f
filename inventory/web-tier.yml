# Six web servers behind HAProxy, restarted two at a time and never from both racks at once.
#
#     fabroll rolling-restart --inventory inventory/web-tier.yml --dry-run

all:
  vars:
    ansible_user: deploy
    fabroll_group: web

web:
  hosts:
    web[01:03].example.com:
      rack: a
    web[04:06].example.com:
      rack: b
  vars:
    fabroll_units: [app, nginx]
    fabroll_health_url: http://localhost:8080/healthz
    fabroll_stable_for: 15s
    fabroll_batch: 2
    fabroll_batch_by: rack

lb:
  hosts:
    lb.example.com:
