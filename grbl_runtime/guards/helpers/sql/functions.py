"""Which SQL functions are harmless, and which reach beyond a query's tables. Any other is unknown."""

import re

from sqlglot import exp

_POSTGRES_UNSAFE = (
    r"pg_(?:read|write|ls|stat_file|file|sleep|terminate|cancel|reload|rotate|advisory|try_advisory|notify|create|drop"
    r"|promote|switch|logical|stat_reset)\w*|lo_(?:import|export|get|put|unlink|creat\w*|open|from_bytea)|dblink\w*"
    r"|\w+_to_xml\w*|ts_stat|ts_rewrite|crosstab\d?|connectby|set_config|setval|nextval"
)
_UNSAFE = re.compile(
    rf"{_POSTGRES_UNSAFE}|(?:lo|xp|sp|sys|dbms|utl|http)_\w+|load_file|load_extension|readfile|writefile|edit|sleep"
    r"|benchmark|get_lock|openrowset|openquery|opendatasource|read_\w+|\w+_scan|glob|query|query_table|file|url|s3"
    r"|remote|system\$\w+"
)
_UNSAFE_AS_FIELD = re.compile(_POSTGRES_UNSAFE)

# sqlglot has a class for each of some 500 built-in functions. All but these only compute a value.
_MAY_REACH_OUT = re.compile(
    r"ai\w+|ml\w+|generate(?:bool|double|embedding|int|table|text)|predict|vectorsearch|featuresattime|nextvaluefor"
    r"|dynamicidentifier|secret|tofile"
)
# Built-in functions of PostgreSQL, MySQL, SQLite and SQL Server for which it has no class.
_HARMLESS = re.compile(
    r"jsonb?_(?:agg|all|array\w*|build_\w+|contains\w*|depth|each\w*|extract\w*|group_\w+|insert|keys|length|merge\w*"
    r"|object\w*|overlaps|patch|path_\w+|populate_\w+|pretty|quote|remove|replace|search|set|strip_nulls|to_record\w*"
    r"|tree|type(?:of)?|unquote|valid|value)|jsonb?|(?:row|array)_to_json|to_(?:jsonb?|hex|ascii|regclass|days|seconds)"
    r"|array_(?:cat|dims|fill|lower|ndims|positions?|replace|upper)|generate_subscripts|string_to_table|num_(?:non)?nulls"
    r"|regexp_(?:match(?:es)?|split_to_\w+)|quote(?:_ident|_literal|_nullable)?|(?:octet|char|character)_length|btrim"
    r"|(?:plain|phrase|websearch_)?to_ts(?:query|vector)|ts_(?:rank(?:_cd)?|headline)|setweight|(?:word_)?similarity"
    r"|unaccent|age|isfinite|now|(?:clock|statement|transaction)_timestamp|timeofday|timezone|make_(?:date|time\w*)"
    r"|date_part|(?:int[48]|num|ts|tstz|date)range|isempty|(?:lower|upper)_in[cf]|every|gcd|lcm|div|scale|trim_scale|erf"
    r"|pg_(?:typeof|size_pretty|(?:total_relation|relation|table|indexes|database|column)_size|backend_pid"
    r"|get_(?:view|index|constraint)def|get_expr|table_is_visible)|(?:obj|col)_description|format_type|version"
    r"|gen_random_uuid|uuid_generate_v4|sha(?:224|256|384|512)|crc32|convert_(?:from|to)|row|grouping"
    r"|date(?:time)?|time|julianday|unixepoch|strftime|timediff|total|printf|instr|typeof|likely|unlikely|zeroblob"
    r"|changes|last_insert_(?:row)?id|sqlite_version|pragma_(?:table|index)_(?:x?info|list)|pragma_foreign_key_list"
    r"|add(?:date|time)|sub(?:date|time)|cur(?:date|time)|sysdate|make(?:date|time)|from_days|unix_timestamp|weekday"
    r"|yearweek|time_(?:format|to_sec)|sec_to_time|period_(?:add|diff)|field|mid|strcmp|conv|bin|oct|ord|std|values"
    r"|inet6?_(?:aton|ntoa)|found_rows|row_count|database|isnull|isnumeric|isdate|datalength|patindex|getutcdate|choose"
)


def is_unsafe(name: str, *, as_field: bool = False) -> bool:
    """PostgreSQL reads `x.name` as `name(x)` when x has no such field, so a field can be a function too."""
    return bool((_UNSAFE_AS_FIELD if as_field else _UNSAFE).fullmatch(name))


def name_of(call: exp.Func) -> str:
    return (call.name if _is_anonymous(call) else call.sql_name()).lower()


def is_harmless(call: exp.Func) -> bool:
    return bool(_HARMLESS.fullmatch(name_of(call))) if _is_anonymous(call) else not _MAY_REACH_OUT.fullmatch(call.key)


def _is_anonymous(call: exp.Func) -> bool:
    return isinstance(call, exp.Anonymous | exp.AnonymousAggFunc | exp.CombinedAggFunc | exp.ParameterizedAgg)
