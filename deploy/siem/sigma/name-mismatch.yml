title: A sandbox named a forbidden host at an allowed one's address
id: 94e5c6c1-a948-4ff8-93d3-ccb23a1b0a2f
status: experimental
description: A flow's first message asked for a host that the policy does not allow.
author: The Palisade project
date: 2026-12-25
tags:
  - attack.command-and-control
  - attack.t1090.004
logsource:
  product: palisade
detection:
  selection:
    metadata.event_code: connection.denied
    status_detail: name_mismatch
  condition: selection
falsepositives:
  - A client that is refused a host by way of a proxy
level: medium
