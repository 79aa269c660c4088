kind: PlanTest
plan: revise.yaml
cases:
  - name: the comment reaches the second draft
    input: &job {brief: a launch note, writer: scribe, editor: ana, scope: blog}
    steps:
      round.0.draft: {output: {text: We have launched a great many things.}}
      round.0.review: {decision: rejected, comment: Shorter.}
      round.1.draft: {output: {text: We launched.}}
      round.1.review: {decision: approved}
    expect:
      status: succeeded
      output: {text: We launched.}
      steps:
        round.1.draft:
          input: {previous: We have launched a great many things., comment: Shorter.}
        round.2.draft: never
  - name: three rejections end it
    input: *job
    steps:
      draft: {output: {text: A draft.}}
      review: {decision: rejected}
    expect: {status: failed, code: never_approved, steps: {round.2.review: {port: rejected}}}
  - name: a writer that fails is not taken for three rejections
    input: *job
    steps:
      draft: {error: {code: out_of_ink}}
    expect: {status: failed, code: out_of_ink, steps: {round.0.review: never}}
