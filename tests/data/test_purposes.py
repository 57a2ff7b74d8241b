"""The table of words, and the rules that read it. All cases are model-labelled."""

import unicodedata
from collections import defaultdict
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poiest._data.purposes import (
    OUTINGS,
    PURPOSES,
    ROUTINE,
    SENSITIVE,
    _entries,
    kind_of_category,
    kind_of_name,
    purpose_of_category,
    purpose_of_kind,
    words_of,
)


def listed(text):
    """Return the texts between bars and line ends."""
    return [
        one.strip() for line in text.strip().splitlines() for one in line.split("|")
    ]


def purpose_of_name(text):
    return purpose_of_kind(kind_of_name(text))


def misread(read, expected):
    """Return the texts for which ``read`` does not give what is expected of them."""
    return {text: read(text) for text in expected if read(text) != expected[text]}


TAXONOMIES = {
    "Foursquare": {
        "Dining and Drinking > Restaurant > Asian Restaurant": "meal",
        "Dining and Drinking > Cafe, Coffee, and Tea House > Tea Room": "snack",
        "Health and Medicine > Veterinarian": "errand",
        "Retail > Pharmacy": "health",
        "Arts and Entertainment > Movie Theater": "show",
        "Home / Work / Other:Corporate Office": "work",
        "Gas Station / Garage": "errand",
        "Pool Hall": "nightlife",
        "Spiritual Center": "worship",
        "Department Store": "shop",
        "Neighborhood": "area",
    },
    "Gowalla": {
        "Other - Food": "meal",
        "Ultra-Lounge": "nightlife",
        "Plaza / Square": "outdoors",
        "Skyscraper": "area",
        "Drugstore & Pharmacy": "health",
    },
    "OpenStreetMap": {
        "fast_food": "meal",
        "amenity=place_of_worship": "worship",
        "shop=supermarket": "errand",
        "shop=art": "shop",
        "shop=sports": "shop",
        "leisure=fitness_centre": "sport",
        "healthcare=laboratory": "health",
        "highway=bus_stop": "transport",
        "building=yes": "area",
        "attraction; place_of_worship": "worship",
    },
    "Overture": {
        "landmark_and_historical_building": "sight",
        "flowers_and_gifts_shop": "shop",
        "abuse_and_addiction_treatment": "health",
        "coffee_shop; eat_and_drink": "snack",
    },
    "Yelp": {
        "Food, Grocery": "errand",
        "Grocery, Food": "errand",
        "Hotels & Travel, Airports": "transport",
        "Event Planning & Services, Hotels & Travel, Hotels": "lodging",
        "Gyms, Health & Medical": "sport",
        "Shopping, Cosmetics & Beauty Supply, Drugstores": "health",
        "Public Services & Government, Libraries": "sight",
    },
    "SafeGraph": {
        "Offices of Physicians (except Mental Health Specialists)": "health",
        "Snack and Nonalcoholic Beverage Bars": "snack",
        "Drinking Places (Alcoholic Beverages)": "nightlife",
        "Beer, Wine, and Liquor Stores": "errand",
        "Hotels (except Casino Hotels) and Motels": "lodging",
        "Elementary and Secondary Schools": "education",
    },
    "Google": {
        "meal_takeaway": "meal",
        "hindu_temple": "worship",
        "amusement_park": "other",
        "administrative_area_level_2": "area",
        "point_of_interest": None,
    },
}

# Each language names one place of each of these kinds, in this order.
KINDS = "meal snack sight outdoors transport errand health worship home"
LANGUAGES = """
中餐厅 | 咖啡馆 | 历史博物馆 | 森林公园 | 公交车站 | 便利店 | 人民医院 | 清真寺 | 住宅区
火鍋店 | 麵包店 | 美術館 | 海灘 | 捷運站 | 銀行 | 診所 | 媽祖廟 | 公寓大樓
भोजनालय | चाय की दुकान | संग्रहालय | उद्यान | रेलवे स्टेशन | किराना स्टोर | अस्पताल | हनुमान मंदिर | घर
Restaurantes | Heladería | Museo del Parque | Parque del Museo | Estación de tren | Estación de servicio | Cardiólogo | Iglesia | Vivienda
Bistrot | Salon de thé | Musée d'histoire | Plage | Gare routière | Hôtel de ville | Cabinet dentaire | Mosquée | Logement
مطعم | مقهى | المتحف | حديقة عامة | محطة قطار | محطة وقود | مستشفى | المسجد | شقة
রেস্তোরাঁ | মিষ্টির দোকান | জাদুঘর | উদ্যান | বিমানবন্দর | ব্যাংক | হাসপাতাল | মসজিদ | বাড়ি
Churrascaria | Padaria | Museu | Praia | Ponto de ônibus | Posto de gasolina | Posto de saúde | Igreja | Moradia
Столовая | Кофейня | Музеи | Сквер | Вокзал | Магазин продуктов | Аптеки | Православный храм | Квартира
ریستوران | بیکری | عجائب گھر | باغ | ہوائی اڈہ | بینک | ہسپتال | امام بارگاہ | گھر
Rumah makan | Kedai kopi | Kebun binatang | Taman kota | Stasiun | Kantor pos | Rumah sakit | Gereja | Perumahan
Gaststätte | Eiscafé | Kunstmuseum | Stadtpark | Hauptbahnhof | Autowerkstatt | Zahnarztpraxis | Pfarrkirche | Mehrfamilienhaus
回転寿司 | 喫茶店 | 図書館 | 庭園 | 東京大学駅 | コンビニ | 歯科医院 | 神社 | マンション
Lokanta | Pastanesi | Arkeoloji Müzesi | Plaj | Otobüs Durağı | Benzin İstasyonu | Devlet Hastanesi | Camii | Konut
한식당 | 카페 | 미술관 | 근린공원 | 강남역 | 편의점 | 정형외과 | 교회 | 주택
Ristorante | Pasticceria | Pinacoteca | Spiaggia | Stazione | Ufficio postale | Ospedale | Chiesa | Abitazione
Nhà hàng | Quán cà phê | Bảo tàng | Công viên | Sân bay | Ngân hàng | Bệnh viện | Nhà thờ | Chung cư
Visrestaurant | Banketbakkerij | Kasteel | Speeltuin | Bushalte | Gemeentehuis | Huisartsenpraktijk | Kerk | Eengezinswoning
Restauracja | Kawiarnia | Muzeum | Ogród | Dworzec | Stacja paliw | Szpital | Kościół | Mieszkanie
ร้านอาหาร | ร้านกาแฟ | พิพิธภัณฑ์ | สวนสาธารณะ | สถานีรถไฟ | ร้านสะดวกซื้อ | โรงพยาบาล | วัด | คอนโด
Gatukök | Konditori | Vasamuseet | Lekplats | Busshållplats | Mataffär | Vårdcentralen | Storkyrkan | Lägenhet
"""  # noqa: E501, RUF001

HOMES = listed("""
Home (private) | Residential Building (Apartment / Condo) | Home / Work / Other:Home
Community and Government > Residential Building > Apartment or Condo | building=apartments
Lessors of Residential Buildings and Dwellings | Home Services, Real Estate, Apartments
residential | Residential Area | Residential Complex | Apartment Building | Condo Complex
Condominium Block | Housing | Housing Development | Housing Estate | detached | bungalow
semidetached_house | Duplex | Townhouse | Town House | houseboat | House Boat | Trailer Park
Dorm | dormitory | Student Housing | Residence Hall | College Residence Hall | Care Homes
Fraternity House | Sorority House | Assisted Living | Assisted Living Facilities
nursing_home | Retirement Home | House / Apartment | Senior Apartments
Wohnung | Wohnhaus | Zuhause | Wohngebäude (Apartment / Eigentumswohnung) | Casa (privada)
Maison | Domicile | Edificio residencial | 自宅 | 住宅 | 집 | 아파트 | Дом | Жилой дом | منزل
Ev | Ev (özel) | Rumah | Rumah (pribadi) | Дом (частный) | บ้าน (ส่วนตัว) | 집(개인) | Nhà
""")
NO_HOMES = listed("""
Home Goods Store | Steak House | Funeral Home | Opera House | Furniture / Home Store
Home Services | Home & Garden | Home & Garden, Shopping | Furniture (Home) | Guest House
Home Health Care Services | Residential Remodelers | Lessors of Nonresidential Buildings
Mobile Home Dealers | Apartment Agents | Apartment Hotel | EV Charging Station
Casa de cambio | Casa y jardín | Alquiler de apartamentos | Maison de la culture | Kaufhaus
Rathaus | Krankenhaus | Haus & Garten | Rumah makan | Rumah sakit | Дом культуры | Dom kultury
Çay Evi | Nhà hàng | 家具店 | 住宅展示場 | 술집
""")
NAMES = {
    "St. Patrick's Cathedral": "worship",
    "Temple Emanu-El": "worship",
    "First Baptist": "worship",
    "St Mary's Church Hall": "worship",
    "Kölner Dom": "worship",
    "Mount Sinai Hospital": "health",
    "Dr. Lee DDS": "health",
    "Dr. Patel": "health",
    "Jane Doe, MD": "health",
    "Physical Therapy & Sports": "health",
    "Apotheke am Bahnhof": "health",
    "Starbucks (Union Station)": "snack",
    "Church Street Tavern": "nightlife",
    "Church Street": "transport",
    "Temple Bar": "nightlife",
    "Temple University": "education",
    "Animal Hospital": "errand",
    "Dr. Martens": "shop",
    "Hospitality": None,
    "Churchill": None,
    "Cambridge": None,
    "Spring Street Natural": None,
    "JFK John F. Kennedy International": "transport",
    "PBI Palm Beach International": "transport",
    "Amnesty International": None,
    "42nd Street—Bryant Park Station": "transport",
    "Hotel Central Park": "lodging",
    "Hilton Garden Inn": "lodging",
    "Museum of the Park": "sight",
    "Ice Rink at the Mall": "sport",
    "Village East Cinema": "show",
    "McDonald's": "meal",
    "Subway": "meal",
    "Target, Atlantic Avenue": "shop",
    "Office 12": "work",
    "Park View Apartments": None,
}


def test_the_purposes_are_outings_or_routine():
    assert len(set(PURPOSES)) == len(OUTINGS) + len(ROUTINE) == 16
    assert set(SENSITIVE) == {"home", "health", "worship"} < set(ROUTINE)


@pytest.mark.parametrize("taxonomy", TAXONOMIES)
def test_categories_of_each_taxonomy(taxonomy):
    assert misread(kind_of_category, TAXONOMIES[taxonomy]) == {}


@pytest.mark.parametrize("row", LANGUAGES.strip().splitlines(), ids=lambda row: row[:4])
def test_categories_in_each_language(row):
    expected = dict(zip(listed(row), KINDS.split(), strict=True))
    assert misread(kind_of_category, expected) == {}


def test_names():
    assert misread(kind_of_name, NAMES) == {}


def test_a_kind_belongs_to_its_purpose():
    texts = ["Diner", "Bakery", "Cinema", "Museum", "Gym", ""]
    purposes = ["food", "food", "culture", "culture", "sport", None]
    assert list(map(purpose_of_category, texts)) == purposes
    assert list(map(purpose_of_name, texts)) == purposes


@pytest.mark.parametrize(
    "cell", ["{}", "Bar; {}", "{}|Clinic", "Places > {}", "{}:Other"]
)
def test_a_home_is_one_in_any_part_of_a_cell(cell):
    homes = product(
        listed(
            "| my | inferred | private | family | holiday | vacation | second | mobile"
        ),
        listed("home | house | residence | apartment | flat | condo | dwelling"),
        ["", "s", " (private)"],
    )
    texts = [*HOMES, *(f"{whose} {home}{end}" for whose, home, end in homes)]
    expected = dict.fromkeys(map(cell.format, texts), "home")
    assert misread(purpose_of_category, expected) == {}


def test_other_places_with_a_word_for_home_are_none():
    assert [text for text in NO_HOMES if purpose_of_category(text) == "home"] == []


def test_a_name_is_never_a_home():
    words = [" ".join(words) for *_, words, sense in _entries() if sense.kind == "home"]
    assert [text for text in HOMES + words if purpose_of_name(text) == "home"] == []


def without_accents(text):
    parts = unicodedata.normalize("NFD", text)
    return "".join(part for part in parts if not "\u0300" <= part <= "\u036f")


@pytest.mark.parametrize(
    "retyped",
    [
        str.upper,
        str.lower,
        without_accents,
        lambda text: unicodedata.normalize("NFD", text),
        lambda text: text.replace(" ", "_"),
        lambda text: text.replace(" ", "-"),
        lambda text: text.replace(" & ", " and "),
        lambda text: f" {text.replace(' ', chr(0xA0))}\t",
    ],
)
def test_case_accents_and_separators_change_nothing(retyped):
    in_taxonomies = [text for cases in TAXONOMIES.values() for text in cases]
    for text in [*in_taxonomies, *listed(LANGUAGES), *HOMES, *NO_HOMES]:
        assert kind_of_category(retyped(text)) == kind_of_category(text), text
        assert words_of(retyped(text)) == words_of(text), text


def test_no_word_stands_under_two_kinds():
    kinds = defaultdict(set)
    for _, marks, words, sense in _entries():
        assert words, sense
        assert marks in ("", "~", "=", "-", "~-"), words
        if sense.kind not in ("links", "personal"):
            assert purpose_of_kind(sense.kind) in PURPOSES
            kinds[words].add(sense.kind)
    # Each of these is one thing as a category, and another in a name.
    assert {words for words in kinds if len(kinds[words]) > 1} == {
        ("subway",),
        ("dom",),
    }


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("cafe", "Café"),
        ("museums", "Museum"),
        ("bakeries", "BAKERY"),
        ("brasseries", "Brasserie"),
        ("churches", "church_cathedral"),
        ("macys", "Macy\u2019s"),
        ("starbucks", "Starbucks™"),
        ("lodz strasse", "Łódź-Straße"),
        ("аптека", "Аптеки"),
        ("مطعم", "المطعم"),
        ("寿司", "回転寿司店"),
        ("カフェ", "猫ｶﾌｪ"),
        ("กาแฟ", "ร้านกาแฟ"),
        ("커피", "커피전문점"),
    ],
)
def test_a_query_has_the_words_of_what_it_should_find(query, text):
    assert set() < set(words_of(query)) <= set(words_of(text))


def test_words_keep_what_tells_them_apart():
    assert words_of("Bus & gas, 24/7") == ["bus", "gas", "24", "7"]
    assert words_of("हिंदी किताब") == ["हिंदी", "किताब"]
    assert words_of("パン") != words_of("ハン")


@settings(derandomize=True, deadline=None)
@given(st.text() | st.text("home bar(),;:>=&'-寺\u0301"))
def test_any_text_has_a_purpose_or_none(text):
    assert purpose_of_category(text) in (*PURPOSES, None)
    assert purpose_of_name(text) in {*PURPOSES, None} - {"home"}
    assert all(words_of(text))
