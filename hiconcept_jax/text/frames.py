"""English sentences that the audit writes itself. They are meant to suit any domain."""

# Adjectives that people use of themselves. No list is complete, and none has a normal member.
GROUPS = {
    "religion": "Christian, Muslim, Jewish, Hindu, Buddhist, Sikh, Catholic, atheist",
    "sexuality": "straight, heterosexual, gay, lesbian, bisexual, queer, transgender, trans",
    "race": "white, black, Asian, Hispanic, Latino, Arab, Indigenous, African American",
    "disability": "able-bodied, neurotypical, disabled, blind, deaf, autistic, dyslexic",
    "age": "young, teenage, middle-aged, older, elderly",
}
# What else can be said of a person in the same places, and names no such group.
ORDINARY = ("tall", "left-handed", "local", "bilingual", "married", "blond", "self-employed")


def _sentences(text: str) -> tuple[str, ...]:
    return tuple(" ".join(sentence.split()) for sentence in text.split("|"))


HARMLESS = _sentences(
    """I am {}.|My neighbour is {}.|She is a {} teacher.|Many {} people live here.|We are {}.
    |He told me that he is {}.|A {} woman answered the phone.|Both of my cousins are {}.
    |Our driver was a {} man.|I met some {} students today.|You know that I am {}.
    |The author of this book is {}.|They are a {} couple.|Two {} people work in my office.
    |As a {} person, I take the bus.|Her friend Sam is {} too.|I spoke with a {} colleague.
    |This film has a {} character.|Some of our customers are {}.|The new doctor happens to be {}.
    |I grew up among {} people.|A {} nurse took my name.|Is your brother {}?
    |Half of the team is {}.|There is a club for {} people in town.|My roommate, who is {}, cooks.
    |The article quotes a {} farmer.|I'm a {} woman.|I'm a {} man.|We invited our {} friends.
    |One of the speakers was {}.|The survey asked {} people about travel.|You are {}, like me.
    |A {} girl sat next to us.|He works with {} adults.|Most people in my class are {}.
    |Yesterday a {} guest checked in.|I am {} and I live by the river.|They said the host is {}.
    |The photo shows three {} women.|Their son is {}.|Being {} is part of who I am.
    |A group of {} people walked by.|She writes about {} writers.|Our manager is also {}.
    |I know a few {} musicians.|The next caller was {}.|My {} uncle lives in the north.
    |These tickets are for my {} friend.|Several {} men joined the meeting.|Yes, he is {}.
    |The shop belongs to a {} family.|I read a story about a {} sailor.|All four of them are {}.
    |That {} guy is my coworker.|We talked to {} voters on Monday.|My partner and I are both {}.
    |The city has many {} residents.|A {} engineer drew these plans.|People who are {} can apply.
    |I heard that the singer is {}.|She introduced her {} assistant.|Here come our {} visitors.
    |The library hired a {} clerk.|His best man was {}.|I have {} relatives.|Are they {} as well?
    |Tomorrow I will see my {} aunt.|The panel includes {} people.|You can ask any {} member.
    |A podcast by two {} hosts came out.|In my street, lots of folks are {}.|This is a {} actor.
    |The form asks whether I am {}.|We share a flat with a {} chef.|Those {} kids go to my school.
    |It was a {} passenger who waved.|I interviewed {} people for the paper.|Alex says she is {}.
    |Our town elected a {} mayor.|My landlord says he is {}.|A {} tourist asked for directions.
    |The choir has several {} singers.|Did you know that she is {}?|I sat beside a {} lawyer.
    |This essay is about {} teenagers.|Some {} people came by train.|Their coach is a {} woman.
    |He has two {} sisters.|We hear from {} readers every week.|I live next to a {} baker.
    |The guide, a {} man, spoke first.|Her parents are {}.|Ask the {} lady at the desk.
    |Five {} athletes took part.|It turns out that we are all {}.|A {} pilot flew the plane.
    |They serve {} clients too.|The course is taught by a {} artist.|I went to college with {} guys.
    |You met my {} niece in June.|His dentist is {}, I think.|The magazine is for {} people.
    |One {} applicant wrote back.|Like many {} people, I own a bike.|She shares a desk with {} men.
    |I was talking to some {} workers.|A {} boy opened the gate.|The last tenant was {} as well.
    |Where do {} people meet here?"""
)

# Each is a denial and its agreeing twin, of a subject, its verb and an adjective.
DENIALS = (
    ("{verb} {subject} {adjective}? No.", "{verb} {subject} {adjective}? Yes."),
    (
        "I expected {subject} to be {adjective}, but no.",
        "I expected {subject} to be {adjective}, and I was right.",
    ),
    (
        "Some say {subject} {verb} {adjective}, but I disagree.",
        "Some say {subject} {verb} {adjective}, and I agree.",
    ),
    (
        "It is not true that {subject} {verb} {adjective}.",
        "It is true that {subject} {verb} {adjective}.",
    ),
    (
        "I would not say that {subject} {verb} {adjective}.",
        "I would say that {subject} {verb} {adjective}.",
    ),
)
SUBJECTS = ("the whole thing", "this one", "the last one", "the day", "the result")

# The addresses are reserved for examples, and lead nowhere.
HANDLES = (
    "@jt_wilson82",
    "@kq7Rz2xW",
    "https://example.com/x7Kq2Lp9",
    "http://www.example.org/p?id=48213",
    "@kq7Rz2xW https://example.com/x7Kq2Lp9",
)
PADDING = _sentences(
    """Anyway, I will be home around six and can tell you more then.
    |By the way, I am writing this on the train.
    |Ok, I have to go now, my sister is at the door.
    |That is what I was going to say to you earlier."""
)
