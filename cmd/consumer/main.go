// Consumer applies each message from a broker to PostgreSQL once, through a SQL function.
package main

import (
	"os"

	"github.com/onceward/onceward/internal/cli"
)

func main() { os.Exit(cli.Consumer(os.Args[1:])) }
