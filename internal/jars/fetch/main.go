// Fetch downloads the jars of kafka or rocketmq, and prints their directory.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/onceward/onceward/internal/jars"
)

func main() {
	fetch := map[string]func(context.Context) (string, error){"kafka": jars.Kafka, "rocketmq": jars.RocketMQ}[os.Args[len(os.Args)-1]]
	if fetch == nil {
		log.Fatal("usage: fetch kafka|rocketmq")
	}
	dir, err := fetch(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(dir)
}
