title: Enforcement was taken off a sandbox or a host
id: 3cebc27f-9149-4b04-ae0a-945e618b8553
status: experimental
description: Somebody with access to the agent's socket detached a sandbox, or unloaded the programs.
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
      - sandbox.detached
      - agent.unloaded
  condition: selection
falsepositives:
  - Maintenance
  - An orchestrator that attaches a VM which was discovered first
  - The end of palisade run with no agent up
level: medium
