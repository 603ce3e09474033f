# A shop to try Onceward on: the producer takes orders, and the consumer adds them up.
#
#   docker compose up
#   docker compose exec postgres psql -U shop -c 'TABLE billing.balance'
#   docker compose down --volumes
#
# No port is published, and the password is for this example only.
name: onceward

x-environment: &environment
  ONCEWARD_DATABASE: postgres://shop:shop@postgres:5432/shop
  ONCEWARD_BROKER: kafka://kafka:9092

x-build: &build
  context: .
  args:
    GO_IMAGE: ${ONCEWARD_GO_IMAGE:-golang:1.26}

x-service: &service
  image: ${ONCEWARD_IMAGE:-onceward}
  pull_policy: never # migrate builds it
  environment: *environment
  restart: unless-stopped
  stop_grace_period: 15s
  depends_on:
    kafka: { condition: service_healthy }
    shop-schema: { condition: service_completed_successfully }

services:
  postgres:
    image: ${ONCEWARD_POSTGRES_IMAGE:-postgres:18}
    environment:
      POSTGRES_USER: shop
      POSTGRES_PASSWORD: shop
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=shop]
      interval: 1s
      retries: 120

  kafka:
    image: ${ONCEWARD_KAFKA_IMAGE:-apache/kafka:4.4.0}
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_NUM_PARTITIONS: 6
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "9092"]
      interval: 1s
      retries: 120

  migrate:
    image: ${ONCEWARD_IMAGE:-onceward}
    build: *build
    pull_policy: build
    command: [relay, migrate]
    environment: *environment
    depends_on:
      postgres: { condition: service_healthy }

  shop-schema:
    image: ${ONCEWARD_POSTGRES_IMAGE:-postgres:18}
    command: [psql, --host=postgres, --username=shop, --set=ON_ERROR_STOP=1, --file=/schema.sql]
    environment:
      PGPASSWORD: shop
    volumes:
      - ./examples/orders/schema.sql:/schema.sql:ro
    depends_on:
      migrate: { condition: service_completed_successfully }

  relay:
    <<: *service
    command: [relay, run]

  consumer:
    <<: *service
    command: [consumer, run, --group=billing, --topic=orders, --function=billing.on_order]

  producer:
    <<: *service
    image: ${ONCEWARD_EXAMPLE_IMAGE:-onceward-example}
    build:
      <<: *build
      target: example
    pull_policy: build
