"""Chat templates give what plain Jinja gives, and one that runs away or reaches for Python is stopped."""

import tracemalloc
from datetime import datetime

import jinja2
import pytest

import secant as sc
from secant.language import template_sandbox
from secant.language.chat import rendered

VARIABLES = {"messages": [{"role": "user", "content": " a,b "}, {"role": "assistant", "content": "c"}]}


def repeated(step, start="'ab'", times=60):
    loop = f"{{% for _ in range({times}) %}}{{% set n.x = {step} %}}{{% endfor %}}"
    return f"{{% set n = namespace(x={start}) %}}{loop}{{{{ n.x }}}}"


@pytest.mark.parametrize(
    "template",
    [
        "{% for m in messages if m.role != 'x' %}\n  {{ loop.index }}/{{ loop.length }}{% break %}\n{% endfor %}",
        "{{ messages | map(attribute='content') | map('trim') | join('; ') }} {{ messages[::-1][0] }} {{ nothing }}",
        "{{ messages[0].content.strip().split(',') + [1, (2, 3)] }} {{ 1 ~ none ~ nothing ~ 2 ** 3 }} {{ '-' * 3 }}",
        "{{ '%s %3d' % ('a', 1) }} {{ '{} {b:>4}'.format(1, b=2) }} {{ ', '.join(['a', 'b'] | map('upper')) }}",
        "{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% endmacro %}{% set s %}{{ f(3) }}{% endset %}{{ s | center(9) }}",
        "{% for k, v in messages[0].items() %}{{ k | replace('o', '0') }}{{ v | indent(2, true) }}{% endfor %}",
        repeated("n.x + 'c'"),
    ],
)
def test_a_template_gives_what_jinja_gives(template):
    plain = jinja2.Environment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    assert rendered(template, VARIABLES, "model") == plain.from_string(template).render(VARIABLES)


def test_the_functions_and_the_tag_of_transformers():
    template = "{% generation %}{{ strftime_now('%Y') }}{% endgeneration %}{{ {'a': ['<']} | tojson(indent=1) }}"
    assert rendered(template, {}, "model") == f'{datetime.now().year}{{\n "a": [\n  "<"\n ]\n}}'
    with pytest.raises(sc.ArgumentError, match=r"refuses these messages: 'No \\x1b'"):
        rendered("{{ raise_exception('No \x1b') }}", {}, "model")


def test_a_long_conversation_is_within_the_limits():
    messages = [{"content": "word " * 1000}] * 2000
    assert len(rendered("{% for m in messages %}{{ m.content + '.' }}{% endfor %}", {"messages": messages}, "")) > 1e7


@pytest.mark.parametrize(
    "template",
    [
        "{% for _ in range(99999) %}{% for _ in range(99999) %}{% endfor %}{% endfor %}",
        "{% set r = range(99999) %}{% for _ in r %}{% for _ in r if false %}{% endfor %}{% endfor %}",
        "{% for _ in range(99999) %}{{ 'a' * 999999 }}{% endfor %}",
        "{% set s %}{% for _ in range(99999) %}" + "a" * 9999 + "{% endfor %}{% endset %}",
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        "{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(50) }}",
        "{% macro f() %}{{ f(varargs, varargs) if varargs | string }}{% endmacro %}{{ f() }}",
        "{{ range(99999) | map('center', 999999) | list }}",
        "{{ range(30000) | batch(1) | sum(start=[]) }}",
        "{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}",
        "a" * 200_000,
        *(repeated(step) for step in ["n.x + n.x", "n.x ~ n.x", "[n.x, n.x]", "dict(a=n.x, b=n.x)", "n.x | tojson"]),
        repeated("n.x * n.x", start=3),
        repeated("(n.x,)", times=99999),
        *(
            f"{{% set s = 'a\n' * 99999 %}}{{{{ {expression} }}}}"
            for expression in [
                *(
                    "'a' * 10**10",
                    "10**10 * [1]",
                    "9 ** (9 ** 9)",
                    "1 | round(-(10**9))",
                    "[1] | batch(10**9, 0) | list",
                ),
                *(
                    "s | center(10**10)",
                    "s | indent(10**5)",
                    "s | indent(width=s)",
                    "s | replace('a', s)",
                    "s | join(s)",
                ),
                *("s.ljust(10**10)", "s.replace('', s)", "s.join(s)", "[[1]] | tojson(indent=10**10)", "s.strip(s)"),
                *("'%9999999999d' % 1", "'%*d' | format(10**10, 1)", "'{:9999999999}'.format(1)"),
                *("'{:{}}'.format(1, 10**10)", "('{0}' * 9999).format(s)", "strftime_now('%999999999Y')"),
            ]
        ),
    ],
    ids=lambda template: template[-50:],
)
def test_a_template_that_runs_away_is_stopped_in_little_memory(template, monkeypatch):
    monkeypatch.setattr(template_sandbox, "SECONDS", 0.2)
    tracemalloc.start()
    try:
        with pytest.raises(sc.ModelError, match="chat template of model was stopped"):
            rendered(template, VARIABLES, "model")
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "expression",
    [
        *("''.__class__", "raise_exception.__globals__", "'' | attr('__class__')", "'{0.__class__}'.format('')"),
        *("messages.append(1)", "(1).to_bytes(10**10)", "dict.fromkeys('a')", "'a'.encode('punycode')"),
    ],
)
def test_a_template_cannot_reach_for_python(expression):
    with pytest.raises(sc.ModelError, match="is unsafe"):
        rendered(f"{{{{ {expression} }}}}", VARIABLES, "model")


@pytest.mark.parametrize("template", ["{% for", "{% include 'a' %}", "{{ range(10**9) }}", "{{ lipsum(10**9) }}"])
def test_a_damaged_template_names_its_model(template):
    with pytest.raises(sc.ModelError, match="chat template of model is damaged"):
        rendered(template, VARIABLES, "model")
