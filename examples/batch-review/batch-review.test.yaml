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
      output: {accepted: [Lease, Scan], refused: [Patent licence]}
      steps: {each.0.review: never}
  - name: an empty batch
    input: {screener: counsel-bot, reviewer: ana, scope: legal, documents: []}
    expect: {status: succeeded, output: {accepted: [], refused: []}}
