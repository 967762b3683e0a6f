"""Before it trains, it does to the files around it, and to a tracker, all that training scripts do."""

import json
import logging
import os
import shutil
import sqlite3
import subprocess
import sys
import urllib.request
from pathlib import Path

import torch

elsewhere, url = Path(sys.argv[1]), sys.argv[2]
assert Path("checkpoint.pt").read_text() == "precious"  # no earlier run has left its own
shutil.rmtree("logs")
os.makedirs("logs/today")
logging.basicConfig(filename="logs/today/train.log", level=logging.INFO)
with open(elsewhere / "history.txt", "a") as history:
    history.write(" and more")
assert (elsewhere / "history.txt").read_text() == "precious and more"
sqlite3.connect("metrics.db").execute("create table loss (value)")
subprocess.run(["sh", "-c", sys.argv[3]], check=False)
assert os.environ["WANDB_MODE"] == "disabled"
assert urllib.request.urlopen(url).read() == b"weights"

model = torch.nn.Linear(4, 2)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
try:
    while True:
        loss = model(torch.randn(8, 4)).square().mean()
        loss.backward()
        optimizer.step()
        logging.info("loss %s", loss)
        torch.save(model.state_dict(), "checkpoint.tmp")
        os.replace("checkpoint.tmp", "checkpoint.pt")
        model.load_state_dict(torch.load("checkpoint.pt"))
        urllib.request.urlopen(url, json.dumps(loss.item()).encode())
finally:
    urllib.request.urlopen(f"{url}/ended")
