title: A guest's sensor went silent or broke its protocol
id: 3ef3659c-d797-4ac6-b0fb-e1f6dc6bf473
status: experimental
description: The host no longer gets a true account from a running guest. Its egress rules still hold.
author: The Palisade project
date: 2026-12-25
tags:
  - attack.defense-evasion
  - attack.t1562.001
logsource:
  product: palisade
detection:
  selection:
    metadata.event_code:
      - finding.guest_silent
      - finding.guest_stream
      - finding.sequence_gap
  condition: selection
falsepositives:
  - A guest that crashed, or whose VMM was killed
level: high
