"""The small networks that `finetune` trains from random weights."""
