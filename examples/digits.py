"""Train a two-layer perceptron from nothing on scikit-learn's handwritten digits.

python examples/digits.py
mpiexec -n 2 python examples/digits.py
"""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import secant as sc

pixels, labels = load_digits(return_X_y=True)
pixels = (pixels / 16).astype("float32")
train_x, test_x, train_y, test_y = train_test_split(pixels, labels, test_size=0.25, random_state=0)

sc.random.seed(0)
model = sc.nn.Sequential(sc.nn.Linear(64, 128), sc.nn.ReLU(), sc.nn.Linear(128, 10))


def loss(model, batch):
    images, digits = batch
    return sc.nn.cross_entropy(model(images), digits)


sc.fit(
    model,
    (train_x, train_y),
    loss=loss,
    optimizer=sc.optim.AdamW(model, lr=5e-3),
    epochs=30,
    batch_size=32,
    validation=0.1,
    metrics="accuracy",
    early_stopping=5,
)

if sc.distributed.rank() == 0:
    print(f"accuracy on held-out digits: {sc.training.accuracy(model, (test_x, test_y)):.1%}")
