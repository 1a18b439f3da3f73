"""Guesses from a metric's name which way is better."""

import re

_WORD = re.compile(r"mAP|m?IoU|[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*")
_MORE_IS_BETTER = re.compile(
    r"[a-z]*(?:accuracy|precision|recall|auc|iou|bleu|score|correlation|similarity)\d*|(?:acc|top|map|ap|ndcg|"
    r"hits?|rouge|f)\d+|acc|m?ap|auroc|aupr|auprc|roc|fbeta|fmeasure|r2|dice|jaccard|rouge[a-z]*|meteor|chrf|"
    r"cider|ndcg|mrr|hits?|psnr|snr|ssim|mcc|kappa|pearsonr?|spearmanr?|corr|sensitivity|specificity|"
    r"likelihood|elbo|rewards?|returns?|success|wins?|match|em|throughput"
)
_LESS_IS_BETTER = re.compile(
    r"[a-z]*(?:loss|error|entropy)\d*|err\d*|cost|neg|negative|minus|distance|gap|drop|brier|fid|mse|rmse|mae"
)


def sounds_better_when_larger(metric: str) -> bool:
    """`val_accuracy` and `mAP50` do, and `dice_loss` does not."""
    words = [word.lower() for word in _WORD.findall(metric)]
    return any(map(_MORE_IS_BETTER.fullmatch, words)) and not any(map(_LESS_IS_BETTER.fullmatch, words))
