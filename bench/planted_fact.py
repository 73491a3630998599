"""Does a fact planted in one of 30 documents rank first, with the real model and no settings?

python -m bench.planted_fact [POSITION]
"""

import sys
import time

import numpy as np

import apportion

FACT = "The storeroom code is 5823."
OTHERS = """Lunch starts at noon. Bikes go in the shed. The roof was fixed in May. Guests sign in first.
Plants need water weekly. The lift is slow. Printers use recycled paper. The storeroom is upstairs.
Keys stay at the desk. Coffee is free. Windows open inward. The wifi changes monthly. Dogs are welcome.
Bins go out on Monday. The hall seats ninety. Lockers need a coin. Post arrives by ten. Heating ends in April.
The gate shuts at six. Meetings last an hour. Chairs are stackable. Milk is in the fridge. Badges are blue.
Fire drills are yearly. The alarm code is secret. Parking is limited. Lights dim at night. Desks are shared.
Showers are downstairs."""

if __name__ == "__main__":
    documents = [f"{text.strip()}." for text in OTHERS.split(".")[:-1]]
    documents.insert(int(sys.argv[1]) if sys.argv[1:] else 17, FACT)
    question = "\n".join(documents) + "\n\nWhat is the storeroom code?"
    started = time.perf_counter()
    result = apportion.explain({"snapshot": {"messages": [{"role": "user", "content": question}]}})
    seconds = time.perf_counter() - started
    print(f"{len(documents)} documents, {result.evaluations} evaluations, {seconds:.0f} s: {result.answer!r}")
    for index in np.argsort(result.values)[::-1][:3]:
        low, high = result.intervals[index]
        print(f"  {result.values[index]:+.3f} ({low:+.3f} to {high:+.3f}) {result.labels[index].text}")
    sys.exit(result.labels[np.argmax(result.values)].text != FACT)
