"""The tables of models, their training and their predictions."""

from warehouse.tables import MODEL, Table

TABLES = (
    Table("thresholds", f"{MODEL} label threshold reason", "Each model's decision threshold for each label."),
    Table("training_curve", f"{MODEL} epoch step task_loss pair_loss", "The losses of each step of training."),
    Table(
        "predictions",
        f"{MODEL} split doc_id label truth score threshold predicted reason",
        "Scores and verdicts outside the training split.",
        {
            "is_cut": ("BOOLEAN", "Whether `max_characters` cut the text; NULL for an arm without that key."),
            "answer_share": ("DOUBLE", "The share of a language model's probability that its `answers` hold."),
        },
    ),
    Table(
        "group_thresholds",
        f"{MODEL} label axis group_name threshold",
        "The thresholds of an arm that has one a group. A NULL group is the documents in none of them.",
        {
            "n_documents": ("INTEGER", "The group's validation documents of the class that matters for `parity`."),
            "reason": ("VARCHAR", "Why the group keeps the common threshold; NULL if it has its own."),
        },
    ),
    Table(
        "regulariser_activity",
        f"{MODEL} high low active_share cosine_before cosine_after",
        "What the pair loss did to each word pair.",
    ),
    Table(
        "regulariser_summary",
        f"{MODEL} active_share cosine_before cosine_after",
        "A model's pairs together: the share of documents in which any was active, and their mean cosine.",
    ),
    Table(
        "frontier",
        "study encoder arm seed strength fold selected split metric axis reason",
        "What `select` chose from: each strength's F1 and gap on validation. The strength 0 is the plain model.",
        {
            "axis": ("VARCHAR", "The axis that the gap is of; NULL for several."),
            "grid": ("VARCHAR", "What the strengths are: λ or amount."),
            "macro_f1": ("DOUBLE", "The mean F1 over labels."),
            "gap": ("DOUBLE", "The metric's mean over the reliable groups and labels; for worst_eod, the largest."),
            "f1_within": ("DOUBLE", "The budget: how far F1 may fall below the plain model's."),
            "within_budget": ("BOOLEAN", "Whether this strength keeps it."),
            "on_frontier": ("BOOLEAN", "Whether no other strength is better in F1 or gap and as good in both."),
        },
    ),
)
