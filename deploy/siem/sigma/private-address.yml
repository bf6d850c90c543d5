title: A sandbox tried to reach a private address
id: 4cb183df-e9b1-4ead-b856-32a5fd983590
status: experimental
description: A sandbox was refused the host, an internal network or a cloud's metadata service.
author: The Palisade project
date: 2026-12-25
tags:
  - attack.discovery
  - attack.t1046
  - attack.credential-access
  - attack.t1552.005
logsource:
  product: palisade
detection:
  selection:
    metadata.event_code: connection.denied
    status_detail: private_address
  condition: selection
falsepositives:
  - Cloud SDKs that look for an instance's credentials
level: medium
