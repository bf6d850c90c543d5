title: A kill rule ended a process
id: f17c3b39-5431-4155-9b33-164b262c73cc
status: experimental
description: A process touched a file or ran a program that its policy marks as never legitimate, such as a canary.
author: The Palisade project
date: 2026-12-25
tags:
  - attack.credential-access
  - attack.t1552.001
logsource:
  product: palisade
detection:
  selection:
    metadata.event_code|endswith: .killed
  condition: selection
falsepositives:
  - Tools that read every file, such as a recursive search
level: high
