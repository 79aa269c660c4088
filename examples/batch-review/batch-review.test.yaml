kind: PlanTest
plan: batch-review.yaml
cases:
  - name: a person sees only the risky and the unscreened
    input:
      screener: counsel-bot
      reviewer: ana
      scope: legal
      documents:
        - {title: Lease, url: "https://example.com/lease"}
        - {title: Patent licence, url: "https://example.com/patent"}
        - {title: Scan, url: "https://example.com/scan"}
    steps:
      each.0.screen: {output: {risk: low}}
      each.1.screen: {output: {risk: high}}
      each.1.review: {decision: rejected, after: P1D}
      each.2.screen: {error: {code: unreadable}}
      each.2.review: {decision: approved}
    expect:
      status: succeeded
      output: {accepted: [Lease, Scan], refused: [Patent licence], undecided: []}
      steps: {each.0.review: never}
  - name: ten documents that wait for the person hold up no other
    input:
      screener: counsel-bot
      reviewer: ana
      scope: legal
      documents: [&lease {title: Lease, url: "https://example.com/lease"}, *lease, *lease, *lease, *lease,
        *lease, *lease, *lease, *lease, *lease, *lease]
    steps:
      screen: {output: {risk: high}}
      each.10.screen: {output: {risk: low}}
    expect:
      status: running
      steps: {each.9.review: waiting, each.10.screen: {port: completed}}
  - name: a review that fails leaves only its own document undecided
    input:
      screener: counsel-bot
      reviewer: ana
      scope: legal
      documents: [*lease, {title: Patent licence, url: "https://example.com/patent"}]
    steps:
      screen: {output: {risk: high}}
      each.0.review: {error: {code: member.unavailable}}
      each.1.review: {decision: approved, after: P1D}
    expect:
      status: succeeded
      output: {accepted: [Patent licence], refused: [], undecided: [Lease]}
  - name: an empty batch
    input: {screener: counsel-bot, reviewer: ana, scope: legal, documents: []}
    expect: {status: succeeded, output: {accepted: [], refused: [], undecided: []}}
