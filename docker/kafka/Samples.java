import io.apicurio.registry.utils.converter.avro.AvroData;
import io.debezium.data.Envelope;
import io.debezium.data.VariableScaleDecimal;
import io.debezium.time.MicroTimestamp;
import io.debezium.time.ZonedTimestamp;
import java.io.ByteArrayOutputStream;
import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.ZonedDateTime;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.connect.data.Decimal;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.SchemaBuilder;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.json.JsonConverter;

/**
 * The changes of one table, in Debezium's own types and envelope. Kafka Connect's converter encodes them for the topic
 * debezium-json, and Apicurio's for debezium-avro. Each Avro schema is left in a file, schema-ID.avsc.
 */
final class Samples {
  private static final Schema KEY =
      SchemaBuilder.struct().name("shop.orders.Key").field("id", Schema.INT32_SCHEMA).build();
  private static final Schema ROW =
      SchemaBuilder.struct()
          .name("shop.orders.Value")
          .optional()
          .field("id", Schema.INT32_SCHEMA)
          .field("code", Schema.OPTIONAL_STRING_SCHEMA)
          .field("price", Decimal.builder(2).parameter("connect.decimal.precision", "9").optional().build())
          .field("weight", VariableScaleDecimal.optionalSchema())
          .field("due", io.debezium.time.Date.builder().optional().build())
          .field("placed", MicroTimestamp.builder().optional().build())
          .field("paid", ZonedTimestamp.builder().optional().build())
          .field("tags", SchemaBuilder.array(Schema.STRING_SCHEMA).optional().build())
          .build();
  private static final Schema SOURCE =
      SchemaBuilder.struct().name("shop.Source").field("lsn", Schema.INT64_SCHEMA).build();
  private static final Envelope ENVELOPE =
      Envelope.defineSchema().withName("shop.orders.Envelope").withRecord(ROW).withSource(SOURCE).build();

  private final JsonConverter json = new JsonConverter();
  private final AvroData avro = new AvroData(10);
  private final List<Schema> registered = new ArrayList<>();
  private final KafkaProducer<byte[], byte[]> producer;

  private Samples(KafkaProducer<byte[], byte[]> producer) {
    this.producer = producer;
    json.configure(Map.of(), false);
  }

  static void produce(String brokers) throws Exception {
    Map<String, Object> settings = Map.of("bootstrap.servers", brokers);
    try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
      new Samples(producer).sendAll();
    }
  }

  private void sendAll() throws Exception {
    Struct source = new Struct(SOURCE).put("lsn", 1L);
    Instant now = Instant.now();
    for (int id = 1; id <= 4; id++) {
      send(id, ENVELOPE.read(row(id, "old " + id, "1.00"), source, now));
    }
    send(1, ENVELOPE.update(row(1, "old 1", "1.00"), row(1, "new 1", "-1234567.05"), source, now));
    // A source may log only the key of the old row, or nothing.
    send(2, ENVELOPE.delete(new Struct(ROW).put("id", 2), source, now));
    send(2, null);
    // Log compaction can leave a tombstone alone.
    send(3, null);
    send(5, ENVELOPE.update(row(4, "old 4", "1.00"), row(5, "moved", "0.07"), source, now));
    send(6, ENVELOPE.create(new Struct(ROW).put("id", 6), source, now));
  }

  private static Struct row(int id, String code, String price) {
    ZonedDateTime paid = ZonedDateTime.parse("2024-03-01T01:30:00.5+02:00");
    return new Struct(ROW)
        .put("id", id)
        .put("code", code)
        .put("price", new BigDecimal(price))
        .put("weight", VariableScaleDecimal.fromLogical(ROW.field("weight").schema(), new BigDecimal("0.125")))
        .put("due", io.debezium.time.Date.toEpochDay(LocalDate.parse("1969-07-20"), null))
        .put("placed", MicroTimestamp.toEpochMicros(LocalDateTime.parse("2024-02-29T23:59:59.123456"), null))
        .put("paid", ZonedTimestamp.toIsoString(paid, null, (Integer) null))
        .put("tags", List.of("é", "b"));
  }

  private void send(int id, Struct change) throws Exception {
    Struct key = new Struct(KEY).put("id", id);
    byte[] text = change == null ? null : json.fromConnectData("orders", change.schema(), change);
    producer.send(new ProducerRecord<>("debezium-json", json.fromConnectData("orders", KEY, key), text)).get();
    producer.send(new ProducerRecord<>("debezium-avro", toAvro(key), change == null ? null : toAvro(change))).get();
  }

  private byte[] toAvro(Struct value) throws Exception {
    org.apache.avro.Schema schema = avro.fromConnectSchema(value.schema());
    if (!registered.contains(value.schema())) {
      registered.add(value.schema());
      Files.writeString(Path.of("schema-" + registered.size() + ".avsc"), schema.toString());
    }
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    bytes.write(ByteBuffer.allocate(5).put((byte) 0).putInt(registered.indexOf(value.schema()) + 1).array());
    Object datum = avro.fromConnectData(value.schema(), value);
    new GenericDatumWriter<>(schema).write(datum, EncoderFactory.get().directBinaryEncoder(bytes, null));
    return bytes.toByteArray();
  }
}
