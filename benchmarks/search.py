"""Measure how well a text model finds categories, and choose its cut-off.

    python benchmarks/search.py nyc_categories.parquet

The queries and their right categories, of Foursquare's, are model-labelled. The cut-off
is chosen on every other query, and the figures are those of the rest.
"""

import re
import sys
from itertools import product

import numpy as np
import pandas as pd
from sentence_transformers import SentenceTransformer

from poiest._data.search import LEAST_COSINE, MARGIN

MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
NONE = "^$"
QUERIES = {
    "helado": "Ice Cream|Dessert",
    "Eisdiele": "Ice Cream|Dessert",
    "寿司": "Sushi|Japanese",
    "ラーメン": "Ramen|Japanese",
    "see a film": "Movie",
    "cine": "Movie",
    "get a haircut": "Salon / Barber",
    "coiffeur": "Salon / Barber",
    "piza": "Pizza",
    "hamburguesa": "Burger|Fast Food",
    "espresso": "Coffee|Café",
    "кофе": "Coffee|Café",
    "work out": "Gym|Athletic",
    "Fitnessstudio": "Gym|Athletic",
    "buy a book": "Bookstore",
    "librairie": "Bookstore|Library",
    "paintings": "Art ",
    "museo": "Museum",
    "live music": "Music Venue|Concert",
    "stand-up": "Comedy",
    "a pint": "^Bar$|Beer|Brewery|pub",
    "cerveza": "^Bar$|Beer|Brewery|pub",
    "fresh bread": "Bakery|Bagel",
    "boulangerie": "Bakery",
    "see animals": "Zoo|Aquarium",
    "go swimming": "^Pool$|Beach",
    "somewhere to sleep": "Hotel",
    "withdraw cash": "Bank",
    "medicine": "Drugstore|Medical",
    "farmacia": "Drugstore",
    "catch a flight": "Airport",
    "Bahnhof": "Train|Subway|Light Rail",
    "new shoes": "Clothing|Department|Sporting",
    "ropa": "Clothing|Department",
    "curry": "Indian|Thai|Malaysian",
    "pasta": "Italian",
    "fish and oysters": "Seafood",
    "no meat": "Vegetarian|Salad",
    "steak": "Steak",
    "barbecue": "BBQ",
    "a walk in the green": "Park$|Garden$|Outdoors",
    "公园": "Park$|Garden$",
    "plage": "Beach",
    "great view": "Lookout",
    "buy a laptop": "Electronics",
    "toys": "Toy",
    "watch a game": "Stadium",
    "gamble": "Casino",
    "cake": "Cupcake|Dessert|Bakery",
    "brunch": "Breakfast|Diner",
    "pray": "Church|Temple|Synagogue|Mosque|Shrine|Spiritual",
    "fill up the car": "Gas Station",
    "dumplings": "Dumpling|Dim Sum|Chinese",
    "çay": "Tea",
    "something cheap": NONE,
    "open late": NONE,
    "asdfgh": NONE,
    "Joe's": NONE,
    "quantum physics": "Science",
    "tomorrow": NONE,
    "with wifi": NONE,
    "romantic": NONE,
    "Brooklyn": NONE,
    "best rated": NONE,
}


def figures(cosine, right, least, margin):
    """Return the share of the categories found that are right, and of queries answered."""
    found = cosine >= np.maximum(least, cosine.max(axis=1, keepdims=True) - margin)
    answerable = right.any(axis=1)
    precision = (found & right).sum() / max(found.sum(), 1)
    return precision, (found & right).any(axis=1)[answerable].mean()


def main(path):
    categories = pd.read_parquet(path)["category"].unique().tolist()
    model = SentenceTransformer(MODEL)
    asked, known = (
        model.encode(texts, normalize_embeddings=True)
        for texts in ([*QUERIES], categories)
    )
    cosine = asked @ known.T
    right = np.array(
        [[bool(re.search(p, c)) for c in categories] for p in QUERIES.values()]
    )

    def f_half(setting):  # precision counts twice
        precision, recall = figures(cosine[::2], right[::2], *setting)
        return precision * recall / max(precision / 4 + recall, 1e-9)

    grid = product(
        np.arange(0.4, 0.85, 0.05).round(2).tolist(), [0.02, 0.05, 0.1, 0.15]
    )
    print("best on the first half:", max(grid, key=f_half))
    precision, recall = figures(cosine[1::2], right[1::2], LEAST_COSINE, MARGIN)
    print(
        f"the others, at {LEAST_COSINE, MARGIN}: precision {precision:.2f}, found {recall:.2f}"
    )


if __name__ == "__main__":
    main(sys.argv[1])
