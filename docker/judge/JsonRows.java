import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonNull;
import com.google.gson.JsonObject;
import com.google.gson.JsonPrimitive;
import java.util.Base64;
import java.util.Map;
import java.util.Properties;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hive.common.type.HiveDecimal;
import org.apache.hadoop.hive.serde2.FetchFormatter;
import org.apache.hadoop.hive.serde2.objectinspector.ListObjectInspector;
import org.apache.hadoop.hive.serde2.objectinspector.MapObjectInspector;
import org.apache.hadoop.hive.serde2.objectinspector.ObjectInspector;
import org.apache.hadoop.hive.serde2.objectinspector.PrimitiveObjectInspector;
import org.apache.hadoop.hive.serde2.objectinspector.StructField;
import org.apache.hadoop.hive.serde2.objectinspector.StructObjectInspector;
import org.apache.hadoop.hive.serde2.objectinspector.UnionObjectInspector;

/** Turns the rows that Hive fetches into JSON arrays, each value in Hive's own spelling. */
public final class JsonRows implements FetchFormatter<JsonElement> {
  @Override
  public void initialize(Configuration conf, Properties properties) {}

  @Override
  public JsonElement convert(Object row, ObjectInspector inspector) {
    StructObjectInspector struct = (StructObjectInspector) inspector;
    JsonArray values = new JsonArray();
    for (StructField field : struct.getAllStructFieldRefs()) {
      values.add(json(struct.getStructFieldData(row, field), field.getFieldObjectInspector()));
    }
    return values;
  }

  @Override
  public void close() {}

  private static JsonElement json(Object value, ObjectInspector inspector) {
    if (value == null) {
      return JsonNull.INSTANCE;
    }
    JsonObject object = new JsonObject();
    switch (inspector.getCategory()) {
      case LIST:
        ListObjectInspector list = (ListObjectInspector) inspector;
        if (list.getList(value) == null) {
          return JsonNull.INSTANCE;
        }
        JsonArray items = new JsonArray();
        list.getList(value).forEach(item -> items.add(json(item, list.getListElementObjectInspector())));
        return items;
      case MAP:
        MapObjectInspector map = (MapObjectInspector) inspector;
        if (map.getMap(value) == null) {
          return JsonNull.INSTANCE;
        }
        for (Map.Entry<?, ?> entry : map.getMap(value).entrySet()) {
          JsonElement key = json(entry.getKey(), map.getMapKeyObjectInspector());
          String name = key.isJsonPrimitive() ? key.getAsString() : key.toString();
          object.add(name, json(entry.getValue(), map.getMapValueObjectInspector()));
        }
        return object;
      case STRUCT:
        StructObjectInspector struct = (StructObjectInspector) inspector;
        for (StructField field : struct.getAllStructFieldRefs()) {
          Object member = struct.getStructFieldData(value, field);
          object.add(field.getFieldName(), json(member, field.getFieldObjectInspector()));
        }
        return object;
      case UNION:
        UnionObjectInspector union = (UnionObjectInspector) inspector;
        byte tag = union.getTag(value);
        object.add(Byte.toString(tag), json(union.getField(value), union.getObjectInspectors().get(tag)));
        return object;
      default:
        return primitive(value, (PrimitiveObjectInspector) inspector);
    }
  }

  private static JsonElement primitive(Object value, PrimitiveObjectInspector inspector) {
    Object java = inspector.getPrimitiveJavaObject(value);
    if (java == null) {
      return JsonNull.INSTANCE;
    } else if (java instanceof Boolean) {
      return new JsonPrimitive((Boolean) java);
    } else if (java instanceof HiveDecimal) {
      return new JsonPrimitive(((HiveDecimal) java).toFormatString(inspector.scale()));
    } else if (java instanceof Number && Double.isFinite(((Number) java).doubleValue())) {
      return new JsonPrimitive((Number) java);
    } else if (java instanceof byte[]) {
      return new JsonPrimitive(Base64.getEncoder().encodeToString((byte[]) java));
    } else if (java instanceof java.sql.Timestamp) {
      // Hive 2 prints a whole second without the ".0" that this class adds.
      return new JsonPrimitive(java.toString().replaceFirst("\\.0$", ""));
    }
    return new JsonPrimitive(java.toString());
  }
}
