title: A guest sent traffic that its sensor never saw
id: a95c0cf7-9323-40d6-a862-dd8aff87a7ce
status: experimental
description: Something in the guest wrote its own packets, or blinded the sensor there.
author: The Palisade project
date: 2026-12-25
tags:
  - attack.defense-evasion
  - attack.t1562.006
logsource:
  product: palisade
detection:
  selection:
    metadata.event_code: finding.unreported_traffic
  condition: selection
falsepositives:
  - Scanners and network stacks in user space
level: high
