"""A `Prompt` finds its template by class name, and fills it from its fields and properties."""

import os
from dataclasses import dataclass

import jinja2
import pytest
from jinja2.sandbox import SandboxedEnvironment

from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import llm
from onetwo_py.core.errors import NotConfiguredError
from onetwo_py.ot import Message
from onetwo_py.prompts import Prompt, SystemPrompt, TemplateError


@dataclass(frozen=True)
class Task(Prompt):
    task: str = "sort"

    @property
    def loud(self):
        return self.task.upper()

    @property
    def initial(self):
        return self.task[0]


@dataclass(frozen=True, slots=True)
class HardTask(Task):
    pass


def holding(**templates):
    return jinja2.Environment(loader=jinja2.DictLoader(templates))


@pytest.mark.parametrize("name", ["Task", "Task.md", "Task.txt.j2", "Task.JINJA2", "task.md"])
def test_the_file_is_found_by_class_name(tmp_path, name):
    (tmp_path / name).write_text("Do {{ task }}, {{ loud }}!\n")
    (tmp_path / "Task.md.bak").write_text("stale")
    assert Task().render(tmp_path) == "Do sort, SORT!"
    assert HardTask().to_messages(str(tmp_path)) == [Message("user", "Do sort, SORT!")]


def test_a_class_beats_its_parent_and_a_folder_beats_later_ones(tmp_path):
    for path in ("a/Task.md", "b/Task.md", "b/HardTask.md"):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(path)
    folders = [tmp_path / "a", tmp_path / "b"]
    assert (Task().render(folders), HardTask().render(folders)) == ("a/Task.md", "b/HardTask.md")


def test_a_loader_that_cannot_list_works():
    env = jinja2.Environment(loader=jinja2.FunctionLoader({"Task.md": "{{ task }}"}.get))
    assert HardTask().render(env) == "sort"


def test_what_cannot_be_found_is_explained(tmp_path):
    with pytest.raises(TemplateError, match=r"HardTask or Task or Prompt.*'HardTsk.md'"):
        HardTask().render(holding(**{"HardTsk.md": ""}))
    with pytest.raises(TemplateError, match="several templates"):
        Task().render(holding(**{"Task.md": "", "Task.txt": ""}))
    with pytest.raises(TemplateError, match="empty file"):
        Task().render(holding(Task=""))
    with pytest.raises(TemplateError, match="not a folder"):
        Task().render(tmp_path / "absent")
    with pytest.raises(NotConfiguredError, match="no renderer"):
        Task().render()
    with pytest.raises(TypeError, match="A renderer is"):
        Task().render({"Task": "a"})
    with pytest.raises(TemplateError, match=r"Task, line 1: .*footer"):
        Task().render(holding(Task="{% include 'footer' %}"))


def test_a_file_from_windows_gives_the_same_message_and_hash(tmp_path):
    text = "{% role 'system' %}\nÉ\nb\n{% endrole %}\n{{ task }}\n"
    for folder, data in (
        ("a", text.encode()),
        ("b", text.replace("\n", "\r\n").encode("utf-8-sig")),
    ):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "Task.md").write_bytes(data)
    clean, saved = (Task().to_messages(tmp_path / folder) for folder in "ab")
    assert saved == clean == [Message("system", "É\nb"), Message("user", "sort")]
    assert saved[0].source == clean[0].source
    assert Task().render(tmp_path / "b") == "[system]\nÉ\nb\n\n[user]\nsort"


def test_a_file_in_another_encoding_is_named(tmp_path):
    (tmp_path / "Task.md").write_text("É", encoding="utf-16")
    with pytest.raises(TemplateError, match=r"Task\.md is not UTF-8"):
        Task().render(tmp_path)


def test_the_users_environment_is_used_and_not_changed():
    env = holding(Task="{{ task | twice }} {{ team }}{{ none }}", other="{{ absent }}")
    env.filters["twice"] = lambda text: text * 2
    env.globals["team"] = "blue"
    env.finalize = lambda value: "" if value is None else value
    assert Task().render(env) == "sortsort blue"
    assert env.get_template("other").render() == ""
    assert not env.extensions


def test_an_undefined_name_gives_the_file_and_line():
    env = holding(Task="{% include 'part' %}", part="a\nb\n{{ tsak }}")
    with pytest.raises(TemplateError, match=r"part, line 3: 'tsak' is undefined.*mean 'task'"):
        Task().render(env)


def test_a_failing_property_matters_only_where_it_is_used():
    assert Task("").render(holding(Task="a{% if task %}{{ initial }}{% endif %}")) == "a"
    with pytest.raises(IndexError) as caught:
        Task("").render(holding(Task="a\n{{ initial }}"))
    assert caught.value.__notes__ == ["In the template Task, line 2."]


def test_a_class_sets_the_role_and_a_field_never_does():
    class Brief(SystemPrompt):
        pass

    class Example(Prompt):
        role = "assistant"

    @dataclass(frozen=True)
    class Job(Prompt):
        role: str = "cook"

    @dataclass(frozen=True)
    class Unclear(Prompt):
        role: str = "system"

    env = holding(Prompt="a", Job="{{ role }}")
    assert Brief().to_messages(env) == [Message("system", "a")]
    assert Example().to_messages(env) == [Message("assistant", "a")]
    assert Job("system").to_messages(env) == [Message("user", "system")]
    with pytest.raises(TypeError, match="role = 'system'"):
        Unclear().to_messages(env)


def test_a_template_compiles_once_and_again_when_edited(tmp_path):
    reads = []

    class Counting(jinja2.FileSystemLoader):
        def get_source(self, environment, template):
            reads.append(template)
            return super().get_source(environment, template)

    (file := tmp_path / "Task.md").write_text("old")
    env = jinja2.Environment(loader=Counting(tmp_path))
    old = [Task().to_messages(env)[0] for _ in range(3)][-1]
    assert reads == ["Task.md"]
    file.write_text("new")
    os.utime(file, (1, 1))
    (new,) = Task().to_messages(env)
    assert (old.text, new.text) == ("old", "new")
    assert old.source != new.source


def test_a_prompt_goes_straight_to_a_builtin_and_its_files_are_traced():
    class Own(Task):
        renderer = holding(
            Own="{% extends 'base' %}{% block body %}{{ task }}{% endblock %}",
            base="{% from 'm' import end %}Do {% block body %}{% endblock %}{{ end() }}",
            m="{% macro end() %}.{% endmacro %}",
        )

    FakeBackend(lambda request: request.messages[0].text).register()
    for _ in range(2):
        text, trace = ot.run(llm.instruct(Own()), enable_tracing=True)
        assert text == "Do sort."
        names = [span.inputs["name"] for span in trace.walk() if span.name == "template"]
        assert names == ["Own", "base", "m"]
    assert Own().render(holding(Own="passed")) == "passed"


def test_a_sandbox_and_escaping_stay_in_force():
    files = {
        "Task": "{% role 'system' %}<a>{{ task }}</a>{% endrole %}",
        "HardTask": "{{ task.__class__ }}",
    }
    env = SandboxedEnvironment(loader=jinja2.DictLoader(files), autoescape=True)
    assert Task("</a> ").to_messages(env) == [Message("system", "<a>&lt;/a&gt; </a>")]
    with pytest.raises(TemplateError, match="unsafe"):
        HardTask().render(env)
