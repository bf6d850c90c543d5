title: One of Palisade's programs was taken off its hook
id: 30a157ac-cf56-4cbc-a33f-3d583d06b000
status: experimental
description: A pin or an attachment was missing, or another program had come before it.
author: The Palisade project
date: 2026-12-25
tags:
  - attack.defense-evasion
  - attack.t1562.001
logsource:
  product: palisade
detection:
  selection:
    metadata.event_code: finding.tampering
  condition: selection
falsepositives:
  - Network tools that replace the filters of a link
level: high
