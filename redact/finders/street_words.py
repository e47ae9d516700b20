"""The words that make a name a street's, in English and in the addresses that English text quotes."""


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_SINGULAR = _set(
    "street st avenue ave road rd boulevard blvd lane ln drive dr court ct place pl way terrace circle "
    "parkway highway square trail crescent close plaza garden grove mews row walk hill park alley parade "
    "quay wharf heights ridge pike turnpike crossing esplanade approach arcade bend bluff branch bridge "
    "brook burg bypass byway camp canyon cape causeway chase circuit circus cliff common concourse corner "
    "course cove creek crest crossroad curve dale dam divide estate expressway extension fall ferry field "
    "flat ford forest forge fork fort freeway gate gateway glade glen green harbor harbour haven hollow "
    "inlet island isle junction key knoll lake landing light link lock lodge loop mall manor meadow mill "
    "mission motorway mount mountain neck orchard oval overpass pass passage path pathway pine plain point "
    "port prairie promenade radial ramp ranch rapid rest retreat rise river route run shoal shore skyway "
    "spring spur station stream summit throughway trace track trafficway tunnel underpass union vale valley "
    "viaduct view village ville vista wall well wynd yard center centre interchange ridgeway reserve "
    "foreshore sound nagar marg chowk ganj"
)
TYPES_OF_STREET = _SINGULAR | {f"{word}s" for word in _SINGULAR}
TYPES_THAT_LEAD = _set(
    "rue rua via viale vicolo corso piazza piazzale strada stradone largo borgo contrada calle callejon "
    "calzada carrer carrera carretera camino paseo pasaje plaza ronda glorieta privada avenida avda av "
    "avenue boulevard bulevardul bd allee chemin impasse quai route praca travessa alameda estrada rodovia "
    "ladeira viela beco ul ulica aleja aleje plac osiedle aleea soseaua drumul calea intrarea namesti trida "
    "cesta trg jalan jl gang leoforos odos plateia prospekt ulitsa"
)
# In a view, the German sharp s is one letter.
STREET_ENDINGS = tuple(
    _set(
        "strasse strase gasse weg platz allee ufer straat laan plein gracht dreef steeg singel vej gade "
        "straede vagen gatan stigen torget gata veien vegen katu kuja polku bulevardi boulevard braut vegur"
    )
)
