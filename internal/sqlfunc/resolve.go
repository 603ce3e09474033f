package sqlfunc

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/onceward/onceward/internal/pgerr"
)

// selectCandidates lists the routines that the name $1 could mean. It ignores
// case, and says which are exactly what SQL would take the name for.
const selectCandidates = `
WITH given AS (
    SELECT parts[cardinality(parts)] AS name, parts[cardinality(parts) - 1] AS schema FROM parse_ident($1) parts
    WHERE cardinality(parts) <= 2
)
SELECT format('%I.%I', n.nspname, p.proname),
    pg_get_function_identity_arguments(p.oid),
    p.proname = given.name AND n.nspname = coalesce(given.schema, n.nspname),
    p.pronargs - p.pronargdefaults <= 1 AND p.proargtypes[0] IS NOT DISTINCT FROM 'onceward.message'::regtype,
    p.prokind = 'f',
    p.provolatile = 'v',
    has_function_privilege(p.oid, 'EXECUTE') AND has_schema_privilege(n.oid, 'USAGE')
FROM given, pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
WHERE lower(p.proname) = lower(given.name)
    AND coalesce(lower(n.nspname) = lower(given.schema), pg_function_is_visible(p.oid))
ORDER BY 1, 2`

type candidate struct {
	Name, Arguments                                     string
	Exact, TakesMessage, IsFunction, Volatile, Callable bool
}

var argumentList = regexp.MustCompile(`\s*\([^"]*\)$`)

// resolve returns the quoted, qualified name of the function that the user means.
func resolve(ctx context.Context, pool *pgxpool.Pool, name string) (string, error) {
	name = argumentList.ReplaceAllString(strings.TrimSpace(name), "")
	rows, _ := pool.Query(ctx, selectCandidates, name) // CollectRows reports the error
	candidates, err := pgx.CollectRows(rows, pgx.RowToStructByPos[candidate])
	if pgerr.Code(err) == "22023" {
		return "", fmt.Errorf("%q is not a function name: write it as in SQL, like billing.on_order", name)
	} else if err != nil {
		return "", fmt.Errorf("look up the function %q: %w", name, err)
	}

	var exact, loose []candidate
	var others []string
	for _, c := range candidates {
		others = append(others, fmt.Sprintf("%s(%s)", c.Name, c.Arguments))
		if c.TakesMessage && c.Exact {
			exact = append(exact, c)
		} else if c.TakesMessage {
			loose = append(loose, c) // a shell has eaten the quotes around a mixed-case name
		}
	}
	if len(exact) == 0 {
		exact = loose
	}
	switch {
	case len(candidates) == 0:
		return "", fmt.Errorf("the function %q does not exist: create it with one argument of type onceward.message", name)
	case len(exact) == 0:
		return "", fmt.Errorf("the function %q must take one argument of type onceward.message; found %s", name, strings.Join(others, ", "))
	case len(exact) > 1:
		return "", fmt.Errorf("the function %q could be any of %s", name, strings.Join(others, ", "))
	}

	switch c := exact[0]; {
	case !c.IsFunction:
		return "", fmt.Errorf("%s is not a plain function: make it with CREATE FUNCTION", c.Name)
	case !c.Volatile:
		return "", fmt.Errorf("the function %s is STABLE or IMMUTABLE, so it can have no effect: declare it VOLATILE", c.Name)
	case !c.Callable:
		return "", fmt.Errorf("this role may not call %s: grant it EXECUTE on the function and USAGE on its schema", c.Name)
	default:
		return c.Name, nil
	}
}
