"""Preparing a portable corpus, or counting a vocabulary, on many processes or machines.

    surveys   how many examples a piece of a file holds, and where reading can begin in it
    slices    from all surveys, slices of aligned examples; and reading just one slice
    work      a job as rounds of tasks, and the folder through which they hand on their results
    identity  hashes of what results depend on, by which stale ones are told apart
    slicing   the rounds with which every job begins: from files to slices
    classes   the rounds that write a missing `classes_file`
    corpus    the job that writes a shard for each slice, and then the manifest
    vocab     the job that counts each slice's words, and then writes the vocabularies
    local     running a job's tasks, or a share of them, on this machine

`tfseq.beam` runs the same tasks on Apache Beam.
"""
