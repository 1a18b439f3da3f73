"""All that knows `torch.distributed`. The launcher uses `rendezvous.py`, which does not import it."""
