"""A researcher's afternoon, as real jobs on the testbed."""

TRAIN = """\
import sys, time
epochs, pause = int(sys.argv[1]), float(sys.argv[2])
print("loading 1,281,167 images from /data/imagenet")
for epoch in range(1, epochs + 1):
    print(f"epoch {epoch}/{epochs}")
    for batch in range(100, 501, 100):
        loss = 2.3 / (1 + 0.3 * epoch + batch / 2000)
        print(f"  batch {batch}  loss {loss:.3f}  lr {0.1 * 0.95**epoch:.4f}", flush=True)
        time.sleep(pause)
    print(f"  \\033[32mvalidation: top-1 {0.78 - 0.6 / epoch:.3f}\\033[0m", flush=True)
"""

FIT = """\
import sys, time
task = int(sys.argv[1])

def fit(rate):
    if task in (23, 58):
        raise ValueError(f"loss is NaN at learning rate {rate:g}")
    if task in (7, 31, 44):
        batch = bytearray(400 * 2**20)
        time.sleep(120)

print(f"fitting configuration {task}", flush=True)
fit(10 ** (task / 60 - 2))
time.sleep(600 if task >= 72 else 0)
"""

ALIGN = """\
[ $1 -lt 9 ] && exit
echo "aligning sample $1"
for n in $(seq 100); do echo "  $n% of reads"; sleep 5; done"""


def submit_all(account):
    account.sh("mkdir runs")
    account.write("runs/train.py", TRAIN)
    account.write("runs/fit.py", FIT)

    def sbatch(name, body, *options):
        where = f"--chdir={account.home}/runs"
        return account.sbatch(body, f"-J{name}", where, "--mem=100M", *options, name=f"{name}.sh")

    sbatch("tokenize", "sleep 4", "-t30")
    sbatch("export-onnx", "python3 -c 'import onnx'", "-t20")
    sbatch("lr-sweep", "python3 fit.py $SLURM_ARRAY_TASK_ID", "-a0-299%8", "-t2:00:00")
    first = sbatch("train-resnet50", "python3 train.py 40 1.5", "-t8:00:00", "-c4", "-o%x-%j.out")
    sbatch("train-vit-b16", "python3 train.py 90 2", "-t24:00:00", "-c4", "-o%x-%j.out")
    sbatch("evaluate", "true", f"-dafterok:{first}", "-t1:00:00")
    sbatch("final-figures", "true", "--hold", "-t10")
    account.condor_submit(ALIGN, "batch_name = bwa-align", count=12, name="align.sh")
    account.condor_submit("sleep 2", "batch_name = build-index", name="index.sh")
