// Relay publishes the messages in a PostgreSQL outbox to a broker.
package main

import (
	"os"

	"github.com/onceward/onceward/internal/cli"
)

func main() { os.Exit(cli.Relay(os.Args[1:])) }
