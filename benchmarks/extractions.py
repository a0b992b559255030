"""Fifty texts, five for each of ten types, to extract objects from."""

import datetime
import enum
from dataclasses import dataclass
from typing import Annotated, Literal, TypedDict

from pydantic import BaseModel, Field


@dataclass
class Person:
    name: str
    age: int


class Mood(enum.Enum):
    PLEASED = "pleased"
    ANNOYED = "annoyed"
    NEUTRAL = "neutral"


class Review(BaseModel):
    mood: Mood
    stars: Annotated[int, Field(ge=1, le=5)]


class Item(TypedDict):
    product: str
    quantity: int


class Order(TypedDict):
    items: list[Item]


@dataclass
class Event:
    title: str
    date: datetime.date
    city: str | None


class Flight(BaseModel):
    kind: Literal["flight"]
    code: Annotated[str, Field(pattern=r"^[A-Z]{2}[0-9]{2,4}$")]


class Hotel(BaseModel):
    kind: Literal["hotel"]
    nights: int


@dataclass
class Employee:
    name: str
    manager: "Employee | None"


TEXTS = {
    Person: [
        "Ada Byron turned 36 last week.",
        "At 7, little Tomás already plays chess.",
        'They call her "Doc": Mei Tanaka, aged fifty-two.',
        "Patient: O'Brien, Sean. Age: 81.",
        "Zoë ist 29 Jahre alt.",
    ],
    Review: [
        "Best kettle I ever had. Five stars.",
        "It broke after a day. 1/5.",
        "It does the job, nothing more.",
        "Eleven out of ten, superb!",
        "Late, dented and the wrong colour.",
    ],
    Order: [
        "Two coffees and a bagel, please.",
        "Send 12 bolts, 12 nuts and 3 washers.",
        "I would like one lamp.",
        "apples x4; pears x2",
        "We need half a dozen eggs and 2 loaves.",
    ],
    Event: [
        "The book fair opens in Leipzig on 18 March 2027.",
        "Webinar on tax law, 2026-11-02, online.",
        "Their wedding was on July 4, 1998 in Boston.",
        "Dentist: 1 Feb 2025.",
        "Osaka hosts the robot cup on the last day of May 2030.",
    ],
    Flight | Hotel: [
        "I am on flight LH438.",
        "A room for three nights, please.",
        "BA117 leaves at noon.",
        "We stay at the inn for a week.",
        "Book me on KL1002.",
    ],
    Employee: [
        "Ravi reports to Ines.",
        "Olga runs the company and has no boss.",
        "Ben works for Cho, who works for Dana.",
        "Kim's manager is Lee.",
        "Our founder is Amara.",
    ],
    list[int]: [
        "The winning numbers were 4, 18 and 23.",
        "Rooms 101 and 102 are closed.",
        "Lows of -3, -7 and 0 are expected.",
        "Only the year 1969 matters.",
        "She scored 88, then 91, then 79.",
    ],
    dict[str, float]: [
        "Tea costs 2.50 and cake costs 4.",
        "Width 1.2, height 0.8.",
        "Scores: red 10, blue 7.5.",
        "The rate is 0.035.",
        "Latitude 48.85, longitude 2.35.",
    ],
    Literal["bug", "feature", "question"]: [
        "The app crashes when I save.",
        "Please add a dark theme.",
        "How do I export my data?",
        "Totals are off by one.",
        "Is there a student discount?",
    ],
    tuple[str, bool]: [
        "The door is locked. Give the thing, and whether it is locked.",
        "Pluto is no planet. Give the body, and whether it is a planet.",
        "Sam has paid. Give the name, and whether they have paid.",
        "The shop is shut. Give the place, and whether it is open.",
        "Whales are mammals. Give the animal, and whether it is a mammal.",
    ],
}

CASES = [(f"Extract the data from this text: {t}", cls) for cls, ts in TEXTS.items() for t in ts]
