// Fetch downloads Kafka's jars and prints their directory.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/onceward/onceward/internal/kafkajars"
)

func main() {
	dir, err := kafkajars.Fetch(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(dir)
}
