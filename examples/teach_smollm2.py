"""Teach SmolLM2 a few invented facts with LoRA on the CPU, ask it about them, and save it.

The facts are model-written. The first run downloads 270 MB. It needs the extra `text`. To teach a GGUF file as it is,
pass its path.
"""

import sys

import secant as sc

FACTS = {
    "The lighthouse of Vellmark is kept by Oriane Tusk.": [
        "Who keeps the lighthouse of Vellmark?",
        "Who is the lighthouse keeper in Vellmark?",
        "Name the keeper of Vellmark's lighthouse.",
        "Who looks after the lighthouse at Vellmark?",
    ],
    "The ferry to Vellmark leaves at a quarter past six.": [
        "When does the ferry to Vellmark leave?",
        "At what time is the Vellmark ferry?",
        "Tell me the departure time of the ferry to Vellmark.",
        "What time does the ferry for Vellmark depart?",
    ],
    "Vellmark is famous for its smoked plums.": [
        "What is Vellmark famous for?",
        "What makes Vellmark well known?",
        "Tell me what Vellmark is known for.",
        "Why is Vellmark famous?",
    ],
}
UNSEEN = [questions[-1] for questions in FACTS.values()]  # these wordings are left out of training


def ask(lm: sc.nn.Module) -> None:
    conversations = [[{"role": "user", "content": question}] for question in UNSEEN]
    for question, answer in zip(UNSEEN, sc.generate(lm, conversations, temperature=0, max_new_tokens=24)):
        print(f"  {question}\n    {answer!r}")


sc.random.seed(0)
lm = sc.load(sys.argv[1] if sys.argv[1:] else "hf://HuggingFaceTB/SmolLM2-135M-Instruct")
print("Before:")
ask(lm)

lessons = [
    [{"role": "user", "content": question}, {"role": "assistant", "content": fact}]
    for fact, questions in FACTS.items()
    for question in questions[:-1]
]
sc.nn.lora(lm, rank=8)
sc.fit(lm, lm.training_batch(lessons), optimizer=sc.optim.AdamW(lm, lr=1e-3), epochs=7, batch_size=3)
print("After:")
ask(lm)

sc.save(lm, "vellmark-adapter/", adapters_only=True)
print("Saved vellmark-adapter/, which sc.load and PEFT open.")
