title: A confined VMM tried to reach the host
id: de74e133-48e1-43f6-9e61-e0206e8f8923
status: experimental
description: A VMM was refused a program, a file or a connection. Its guest may have taken it over.
author: The Palisade project
date: 2026-12-25
tags:
  - attack.privilege-escalation
  - attack.t1611
logsource:
  product: palisade
detection:
  selection:
    metadata.event_code: finding.vmm_escape
  condition: selection
falsepositives:
  - An orchestrator that has the VMM open a path which was not given with --vmm-path
level: critical
